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

// A keeper is a cluster of three brokers, by default at the format level that keeps deleted topics.
type keeper struct{ *cluster }

func newKeeperAt(t *testing.T, level format.Level, settings map[string]string) keeper {
	k := keeper{newCluster(t, settings)}
	k.Now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	k.commit(Decision{Records: []metadata.Record{&metadata.SetLevel{Level: level}}})
	for id := range int32(3) {
		k.start(id + 1)
	}
	t.Cleanup(k.checkSnapshot)
	return k
}

func newKeeper(t *testing.T) keeper { return newKeeperAt(t, format.Level2, nil) }

// start counts as a start after a crash.
func (k keeper) start(id int32) {
	b := k.process(id)
	b.Levels.Max = format.Level2
	k.join(b)
}

func (k keeper) tryCreate(name string, partitions int32, factor int16) error {
	d, resp := k.admin(&kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{
		{Topic: name, NumPartitions: partitions, ReplicationFactor: factor},
	}})
	k.commit(d)
	return kerr.ErrorForCode(resp.(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode)
}

func (k keeper) create(name string, partitions int32, factor int16) protocol.TopicID {
	k.t.Helper()
	if err := k.tryCreate(name, partitions, factor); err != nil {
		k.t.Fatal(err)
	}
	return k.Image.Topic(name).ID
}

func (k keeper) delete(name string) {
	d, _ := k.admin(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{name}})
	k.commit(d)
}

func (k keeper) undelete(u Undeletion) error {
	for _, step := range []func(View, Undeletion) (Decision, *metadata.Topic, error){View.PrepareUndelete, View.Undelete} {
		d, _, err := step(k.View, u)
		if err != nil {
			return err
		}
		k.commit(d)
		k.checkSnapshot()
	}
	return nil
}

func (k keeper) wantDeleted(want ...protocol.TopicID) {
	k.t.Helper()
	var got []protocol.TopicID
	for _, t := range k.Image.DeletedTopicsByAge() {
		got = append(got, t.ID)
	}
	if !slices.Equal(got, want) || k.Image.DeletedTopicCount() != len(want) {
		k.t.Fatalf("the deleted topics are %v, want %v", got, want)
	}
}

func (k keeper) wantError(got, want error) {
	k.t.Helper()
	if !errors.Is(got, want) {
		k.t.Fatalf("got %v, want %v", got, want)
	}
}

func TestADeletedTopicIsHiddenForADayAndThenPurged(t *testing.T) {
	k := newKeeper(t)
	id := k.create("orders", 2, 3)
	k.delete("orders")
	if k.Image.Topic("orders") != nil || k.Image.TopicByID(id) != nil || k.Image.PartitionCount() != 0 {
		t.Fatal("clients still see the topic")
	}
	k.Now = k.Now.Add(24*time.Hour - time.Millisecond)
	k.commit(k.PurgeExpired())
	k.wantDeleted(id)
	if k.Image.MustRemove(1, id, 0) {
		t.Fatal("a broker is told to remove a topic that is kept")
	}
	k.Now = k.Now.Add(time.Millisecond)
	k.commit(k.PurgeExpired())
	k.wantDeleted()
	k.wantError(k.undelete(Undeletion{Name: "orders", ID: id}), kerr.UnknownTopicOrPartition)
}

func TestADeletionIsFinalAtLevel1OrWithoutADelay(t *testing.T) {
	for _, k := range []keeper{
		newKeeperAt(t, format.Level1, nil),
		newKeeperAt(t, format.Level2, map[string]string{"log.segment.delete.delay.ms": "0"}),
	} {
		id := k.create("orders", 1, 3)
		k.delete("orders")
		k.wantDeleted()
		err := k.undelete(Undeletion{Name: "orders", ID: id})
		if err == nil || strings.Contains(err.Error(), "ottla cluster upgrade") != (k.Image.Level() == format.Level1) {
			t.Errorf("at level %d: %v", k.Image.Level(), err)
		}
	}
}

func TestUndeleteTakesANameBackOnlyWhenToldTo(t *testing.T) {
	k := newKeeper(t)
	first := k.create("a.b", 1, 3)
	k.delete("a.b")
	second := k.create("a.b", 1, 3)
	k.wantError(k.undelete(Undeletion{Name: "a.b", ID: first}), kerr.TopicAlreadyExists)
	k.wantError(k.undelete(Undeletion{Name: "another", ID: first}), kerr.UnknownTopicOrPartition)
	for range 2 {
		k.wantError(k.undelete(Undeletion{Name: "a.b", ID: first, Replace: true}), nil)
		k.wantDeleted(second)
	}
	k.commit(k.Purge(first))
	k.Now = k.Now.Add(-time.Hour)
	k.delete("a.b")
	k.wantDeleted(second, first)
	k.create("a_b", 1, 3)
	k.wantError(k.undelete(Undeletion{Name: "a.b", ID: first}), kerr.InvalidTopicException)
}

func TestAReplicaThatMayHaveLostItsCopyOfADeletedTopicDoesNotLeadIt(t *testing.T) {
	k := newKeeper(t)
	id := k.create("orders", 1, 3)
	k.delete("orders")
	leader := k.Image.StoredTopic(id).Partition(0).Leader
	k.commit(k.Fence("a power cut", 1, 2, 3))
	k.start(leader)
	k.wantError(k.undelete(Undeletion{Name: "orders", ID: id}), nil)
	if p := k.Image.Topic("orders").Partition(0); p.Leader != metadata.NoLeader {
		t.Fatalf("the partition is %+v", p)
	}
}

func TestTheOldestDeletedTopicsMakeRoomForNewPartitions(t *testing.T) {
	k := newKeeperAt(t, format.Level2, map[string]string{"ottla.max.partitions": "10"})
	k.create("older", 4, 1)
	newer := k.create("newer", 4, 1)
	k.delete("older")
	k.Now = k.Now.Add(time.Second)
	k.delete("newer")
	k.wantError(k.tryCreate("huge", 11, 1), kerr.PolicyViolation)
	k.create("next", 6, 1)
	k.wantDeleted(newer)
}

func TestADrainTakesDeletedTopicsAlong(t *testing.T) {
	k := newKeeper(t)
	only, everywhere := k.create("only", 1, 1), k.create("everywhere", 1, 3)
	k.delete("only")
	k.delete("everywhere")
	drained := k.Image.StoredTopic(only).Partition(0).Leader
	d, _, err := k.Steer(protocol.BalanceRequest{Action: protocol.BalanceDrain, Brokers: []int32{drained}}, balance.Conditions{})
	k.must(d, err)
	d, _ = k.Balance(balance.Conditions{})
	k.commit(d)
	for id, factor := range map[protocol.TopicID]int{only: 1, everywhere: 2} {
		if target := k.Image.StoredTopic(id).Partition(0).Target(); len(target) != factor || slices.Contains(target, drained) {
			t.Errorf("%s goes to %v", k.Image.StoredTopic(id).Name, target)
		}
	}
}

func TestARemovalIsDueUntilItsBrokerConfirmsIt(t *testing.T) {
	k := newKeeper(t)
	id := k.create("orders", 2, 3)
	k.delete("orders")
	k.commit(k.Purge(id))
	k.checkSnapshot()
	k.must(k.ConfirmRemovals(k.member(1), slices.Collect(k.Image.Removals())))
	d, _ := k.admin(&kmsg.UnregisterBrokerRequest{BrokerID: 3})
	k.commit(d)
	for broker, want := range map[int32]bool{1: false, 2: true, 3: false} {
		if k.Image.MustRemove(broker, id, 1) != want {
			t.Errorf("on broker %d, the removal is not due=%v", broker, want)
		}
	}
}

func TestAReplicaThatIsMovedBackIsNotRemoved(t *testing.T) {
	k := newKeeper(t)
	id := k.create("orders", 1, 3)
	k.commit(k.Fence("it is down", 3))
	for _, replicas := range [][]int32{{1, 2}, {1, 2, 3}} {
		d, _ := k.admin(&kmsg.AlterPartitionAssignmentsRequest{Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{
			Topic: "orders", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: replicas}},
		}}})
		k.commit(d)
		k.commit(k.confirmSync())
		if due := k.Image.MustRemove(3, id, 0); due == slices.Contains(replicas, 3) {
			t.Fatalf("on %v, the removal from broker 3 is due=%v", replicas, due)
		}
	}
}

func TestARebuiltQuorumDeletesNothingOnItsOldWord(t *testing.T) {
	k := newKeeper(t)
	purged, kept := k.create("purged", 1, 3), k.create("kept", 1, 3)
	k.delete("purged")
	k.delete("kept")
	k.commit(k.Purge(purged))
	k.commit(k.SkipAhead())
	k.Now = k.Now.Add(1000 * time.Hour)
	k.commit(k.PurgeExpired())
	k.wantDeleted(kept)
	if due := slices.Collect(k.Image.Removals()); len(due) > 0 {
		t.Errorf("these removals are due: %v", due)
	}
}

func TestNamesThatDifferInCaseCollideOnlyWhereFileNamesDo(t *testing.T) {
	k := newKeeper(t)
	k.create("Orders", 1, 1)
	k.create("ORDERS", 1, 1)
	k.IgnoresCase = true
	k.wantError(k.tryCreate("orders", 1, 1), kerr.InvalidTopicException)
}

func TestOnlyWhoDeletedATopicGetsItBackByTheRightsToItsName(t *testing.T) {
	k := newKeeper(t)
	first := k.create("orders", 1, 1)
	k.Principal = "User:alice"
	k.delete("orders")
	second := k.create("orders", 1, 1)
	as := func(principal string, id protocol.TopicID) Undeletion {
		return Undeletion{Name: "orders", ID: id, Replace: true, Principal: principal, OnlyOwn: true}
	}
	k.wantError(k.undelete(as("User:bob", first)), kerr.TopicAuthorizationFailed)
	k.wantDeleted(first)
	k.wantError(k.undelete(as("User:alice", first)), nil)
	k.wantError(k.undelete(as("User:bob", second)), kerr.TopicAuthorizationFailed)
	k.wantError(k.undelete(as("User:alice", second)), nil)

	k.Principal = ""
	k.delete("orders")
	k.wantError(k.undelete(as("", second)), kerr.TopicAuthorizationFailed)
	k.wantError(k.undelete(Undeletion{Name: "orders", ID: second}), nil)
}

func TestAReplacedTopicIsKeptForADayWhateverItsDelay(t *testing.T) {
	for delay, want := range map[string]time.Duration{"0": 24 * time.Hour, "1000": 24 * time.Hour, "172800000": 48 * time.Hour} {
		k := newKeeper(t)
		first := k.create("orders", 1, 1)
		k.delete("orders")
		second := k.create("orders", 1, 1)
		k.commit(Decision{Records: []metadata.Record{
			&metadata.UpdateTopic{ID: second, Settings: map[string]string{"file.delete.delay.ms": delay}},
		}})
		k.wantError(k.undelete(Undeletion{Name: "orders", ID: first, Replace: true}), nil)
		k.wantDeleted(second)
		if until := k.Image.StoredTopic(second).Deletion.Until; until != k.Now.Add(want).UnixMilli() {
			t.Errorf("with a delay of %s it is kept until %v", delay, time.UnixMilli(until))
		}
	}
}
