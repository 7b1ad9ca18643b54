package state

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/internal/balance"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol"
)

// A deletionCluster has three brokers. By default it is at the format level that keeps deleted topics.
type deletionCluster struct{ *cluster }

func newDeletionClusterAt(t *testing.T, level format.Level, settings map[string]string) deletionCluster {
	c := deletionCluster{newCluster(t, settings)}
	c.Now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	c.commit(Decision{Records: []metadata.Record{&metadata.SetLevel{Level: level}}})
	for id := range int32(3) {
		c.start(id + 1)
	}
	t.Cleanup(c.checkSnapshot)
	return c
}

func newDeletionCluster(t *testing.T) deletionCluster {
	return newDeletionClusterAt(t, format.Level2, nil)
}

// start registers and unfences a broker, as after a crash.
func (c deletionCluster) start(id int32) {
	b := c.process(id)
	b.Levels.Max = format.Level2
	c.join(b)
}

func (c deletionCluster) tryCreate(name string, partitions int32, factor int16) error {
	d, resp := c.admin(&kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{
		{Topic: name, NumPartitions: partitions, ReplicationFactor: factor},
	}})
	c.commit(d)
	return kerr.ErrorForCode(resp.(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode)
}

func (c deletionCluster) create(name string, partitions int32, factor int16) protocol.TopicID {
	c.t.Helper()
	if err := c.tryCreate(name, partitions, factor); err != nil {
		c.t.Fatal(err)
	}
	return c.Image.Topic(name).ID
}

func (c deletionCluster) delete(name string) {
	d, _ := c.admin(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{name}})
	c.commit(d)
}

func (c deletionCluster) undelete(u Undeletion) error {
	for _, step := range []func(View, Undeletion) (Decision, *metadata.Topic, error){View.PrepareUndelete, View.Undelete} {
		d, _, err := step(c.View, u)
		if err != nil {
			return err
		}
		c.commit(d)
		c.checkSnapshot()
	}
	return nil
}

func (c deletionCluster) wantDeleted(want ...protocol.TopicID) {
	c.t.Helper()
	var got []protocol.TopicID
	for _, t := range c.Image.DeletedTopicsByAge() {
		got = append(got, t.ID)
	}
	if !slices.Equal(got, want) || c.Image.DeletedTopicCount() != len(want) {
		c.t.Fatalf("the deleted topics are %v, want %v", got, want)
	}
}

func (c deletionCluster) wantError(got, want error) {
	c.t.Helper()
	if !errors.Is(got, want) {
		c.t.Fatalf("got %v, want %v", got, want)
	}
}

func TestADeletedTopicIsHiddenForADayAndThenPurged(t *testing.T) {
	c := newDeletionCluster(t)
	id := c.create("orders", 2, 3)
	c.delete("orders")
	if c.Image.Topic("orders") != nil || c.Image.TopicByID(id) != nil || c.Image.PartitionCount() != 0 {
		t.Fatal("clients still see the topic")
	}
	c.Now = c.Now.Add(24*time.Hour - time.Millisecond)
	c.commit(c.PurgeExpired())
	c.wantDeleted(id)
	if c.Image.MustRemove(1, id, 0) {
		t.Fatal("a broker is told to remove a topic that is kept")
	}
	c.Now = c.Now.Add(time.Millisecond)
	c.commit(c.PurgeExpired())
	c.wantDeleted()
	c.wantError(c.undelete(Undeletion{Name: "orders", ID: id}), kerr.UnknownTopicOrPartition)
}

func TestADeletionIsFinalAtLevel1OrWithoutADelay(t *testing.T) {
	for _, c := range []deletionCluster{
		newDeletionClusterAt(t, format.Level1, nil),
		newDeletionClusterAt(t, format.Level2, map[string]string{"log.segment.delete.delay.ms": "0"}),
	} {
		id := c.create("orders", 1, 3)
		c.delete("orders")
		c.wantDeleted()
		err := c.undelete(Undeletion{Name: "orders", ID: id})
		if err == nil || strings.Contains(err.Error(), "ottla cluster upgrade") != (c.Image.Level() == format.Level1) {
			t.Errorf("at level %d: %v", c.Image.Level(), err)
		}
	}
}

func TestUndeleteTakesANameBackOnlyWhenToldTo(t *testing.T) {
	c := newDeletionCluster(t)
	first := c.create("a.b", 1, 3)
	c.delete("a.b")
	second := c.create("a.b", 1, 3)
	c.wantError(c.undelete(Undeletion{Name: "a.b", ID: first}), kerr.TopicAlreadyExists)
	c.wantError(c.undelete(Undeletion{Name: "another", ID: first}), kerr.UnknownTopicOrPartition)
	for range 2 {
		c.wantError(c.undelete(Undeletion{Name: "a.b", ID: first, Replace: true}), nil)
		c.wantDeleted(second)
	}
	c.commit(c.Purge(first))
	c.Now = c.Now.Add(-time.Hour)
	c.delete("a.b")
	c.wantDeleted(second, first)
	c.create("a_b", 1, 3)
	c.wantError(c.undelete(Undeletion{Name: "a.b", ID: first}), kerr.InvalidTopicException)
}

func TestAReplicaThatMayHaveLostItsCopyOfADeletedTopicDoesNotLeadIt(t *testing.T) {
	c := newDeletionCluster(t)
	id := c.create("orders", 1, 3)
	c.delete("orders")
	leader := c.Image.StoredTopic(id).Partition(0).Leader
	c.commit(c.Fence("a power cut", 1, 2, 3))
	c.start(leader)
	c.wantError(c.undelete(Undeletion{Name: "orders", ID: id}), nil)
	if p := c.Image.Topic("orders").Partition(0); p.Leader != metadata.NoLeader {
		t.Fatalf("the partition is %+v", p)
	}
}

func TestTheOldestDeletedTopicsMakeRoomForNewPartitions(t *testing.T) {
	c := newDeletionClusterAt(t, format.Level2, map[string]string{"ottla.max.partitions": "10"})
	c.create("older", 4, 1)
	newer := c.create("newer", 4, 1)
	c.delete("older")
	c.Now = c.Now.Add(time.Second)
	c.delete("newer")
	c.wantError(c.tryCreate("huge", 11, 1), kerr.PolicyViolation)
	c.create("next", 6, 1)
	c.wantDeleted(newer)
}

func TestADrainTakesDeletedTopicsAlong(t *testing.T) {
	c := newDeletionCluster(t)
	only, everywhere := c.create("only", 1, 1), c.create("everywhere", 1, 3)
	c.delete("only")
	c.delete("everywhere")
	drained := c.Image.StoredTopic(only).Partition(0).Leader
	d, _, err := c.ServeBalance(protocol.BalanceRequest{Action: protocol.BalanceDrain, Brokers: []int32{drained}}, balance.Conditions{})
	c.must(d, err)
	d, _ = c.Balance(balance.Conditions{})
	c.commit(d)
	for id, factor := range map[protocol.TopicID]int{only: 1, everywhere: 2} {
		if target := c.Image.StoredTopic(id).Partition(0).Target(); len(target) != factor || slices.Contains(target, drained) {
			t.Errorf("%s goes to %v", c.Image.StoredTopic(id).Name, target)
		}
	}
}

func TestARemovalIsDueUntilItsBrokerConfirmsIt(t *testing.T) {
	c := newDeletionCluster(t)
	id := c.create("orders", 2, 3)
	c.delete("orders")
	c.commit(c.Purge(id))
	c.checkSnapshot()
	c.must(c.ConfirmRemovals(c.member(1), slices.Collect(c.Image.Removals())))
	d, _ := c.admin(&kmsg.UnregisterBrokerRequest{BrokerID: 3})
	c.commit(d)
	for broker, want := range map[int32]bool{1: false, 2: true, 3: false} {
		if c.Image.MustRemove(broker, id, 1) != want {
			t.Errorf("on broker %d, the removal is not due=%v", broker, want)
		}
	}
}

func TestAReplicaThatIsMovedBackIsNotRemoved(t *testing.T) {
	c := newDeletionCluster(t)
	id := c.create("orders", 1, 3)
	c.commit(c.Fence("it is down", 3))
	for _, replicas := range [][]int32{{1, 2}, {1, 2, 3}} {
		d, _ := c.admin(&kmsg.AlterPartitionAssignmentsRequest{Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{
			Topic: "orders", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: replicas}},
		}}})
		c.commit(d)
		c.commit(c.confirmSync())
		if due := c.Image.MustRemove(3, id, 0); due == slices.Contains(replicas, 3) {
			t.Fatalf("on %v, the removal from broker 3 is due=%v", replicas, due)
		}
	}
}

func TestARebuiltQuorumCancelsPendingDeletions(t *testing.T) {
	c := newDeletionCluster(t)
	purged, kept := c.create("purged", 1, 3), c.create("kept", 1, 3)
	c.delete("purged")
	c.delete("kept")
	c.commit(c.Purge(purged))
	c.commit(c.SkipAhead())
	c.Now = c.Now.Add(1000 * time.Hour)
	c.commit(c.PurgeExpired())
	c.wantDeleted(kept)
	if due := slices.Collect(c.Image.Removals()); len(due) > 0 {
		t.Errorf("these removals are due: %v", due)
	}
}

func TestNamesThatDifferInCaseCollideOnlyWhereFileNamesDo(t *testing.T) {
	c := newDeletionCluster(t)
	c.create("Orders", 1, 1)
	c.create("ORDERS", 1, 1)
	c.IgnoresCase = true
	c.wantError(c.tryCreate("orders", 1, 1), kerr.InvalidTopicException)
}

func TestRightsToANameUndeleteOnlyTopicsThatTheUserDeleted(t *testing.T) {
	c := newDeletionCluster(t)
	first := c.create("orders", 1, 1)
	c.Principal = "User:alice"
	c.delete("orders")
	second := c.create("orders", 1, 1)
	as := func(principal string, id protocol.TopicID) Undeletion {
		return Undeletion{Name: "orders", ID: id, Replace: true, Principal: principal, OnlyOwn: true}
	}
	c.wantError(c.undelete(as("User:bob", first)), kerr.TopicAuthorizationFailed)
	c.wantDeleted(first)
	c.wantError(c.undelete(as("User:alice", first)), nil)
	c.wantError(c.undelete(as("User:bob", second)), kerr.TopicAuthorizationFailed)
	c.wantError(c.undelete(as("User:alice", second)), nil)

	c.Principal = ""
	c.delete("orders")
	c.wantError(c.undelete(as("", second)), kerr.TopicAuthorizationFailed)
	c.wantError(c.undelete(Undeletion{Name: "orders", ID: second}), nil)
}

func TestAReplacedTopicIsKeptForADayWhateverItsDelay(t *testing.T) {
	for delay, want := range map[string]time.Duration{"0": 24 * time.Hour, "1000": 24 * time.Hour, "172800000": 48 * time.Hour} {
		c := newDeletionCluster(t)
		first := c.create("orders", 1, 1)
		c.delete("orders")
		second := c.create("orders", 1, 1)
		c.commit(Decision{Records: []metadata.Record{
			&metadata.UpdateTopic{ID: second, Settings: map[string]string{"file.delete.delay.ms": delay}},
		}})
		c.wantError(c.undelete(Undeletion{Name: "orders", ID: first, Replace: true}), nil)
		c.wantDeleted(second)
		if until := c.Image.StoredTopic(second).Deletion.Until; until != c.Now.Add(want).UnixMilli() {
			t.Errorf("with a delay of %s it is kept until %v", delay, time.UnixMilli(until))
		}
	}
}
