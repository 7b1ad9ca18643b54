package controller

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
)

func (c *cluster) startAlone() *host {
	c.t.Helper()
	h := c.configure(1, both, nil)
	c.start(1)
	c.awaitServing(1)
	return h
}

func TestSingleNodeServesWithoutWaitingForATimer(t *testing.T) {
	inCluster(t, func(c *cluster) {
		h := c.configure(1, both, nil)
		led := allPartitions(func(p *metadata.Partition) bool { return p.Leader == 1 })
		c.start(1)
		c.within(15*time.Millisecond, "a new node serves", func() bool { return h.image().Broker(1).Active() })
		c.create(1, "t", 2, 1)
		for _, end := range []func(){func() { c.kill(1) }, func() { c.stop(1) }} {
			before, began := h.image().Topic("t").Partition(0).LeaderEpoch, time.Now()
			end()
			c.start(1)
			c.within(15*time.Millisecond, "it leads again in a new epoch", func() bool {
				m := h.image()
				return led(m) && m.Topic("t").Partition(0).LeaderEpoch > before && m.Broker(1).Active()
			})
			if took := time.Since(began); took > 25*time.Millisecond {
				t.Errorf("the restart took %v", took)
			}
		}
	})
}

func TestIdleSingleNodeDoesNothing(t *testing.T) {
	inCluster(t, func(c *cluster) {
		h := c.startAlone()
		c.create(1, "t", 1, 1)
		time.Sleep(time.Second)
		contact := func() time.Time {
			h.mu.Lock()
			defer h.mu.Unlock()
			return h.lastContact
		}
		index, heartbeat := h.image().Index(), contact()
		time.Sleep(24 * time.Hour)
		if h.image().Index() != index || contact() != heartbeat || c.network.callCount() != 0 {
			t.Errorf("an idle node wrote an entry, sent a heartbeat or made a call")
		}
		if !h.LastContact().Equal(time.Now()) {
			t.Errorf("the active controller's broker last had contact at %v", h.LastContact())
		}
	})
}

func TestAnyNodeTakesAdminRequestsAndAnswersOnceBrokersHaveActed(t *testing.T) {
	inTrio(t, func(c *cluster) {
		const slow = 700 * time.Millisecond
		c.configure(4, "broker", voters(1, 2, 3)).applyDelay = slow
		c.start(4)
		c.awaitServing(1, 2, 3, 4)
		for _, via := range c.running() {
			name, began := fmt.Sprint("via-", via), time.Now()
			c.create(via, name, 1, 1)
			known := c.everywhere(c.running(), func(m *metadata.Image) bool { return m.Topic(name) != nil })
			if took := time.Since(began); !known() || took < slow || took > 3*slow {
				t.Errorf("through node %d: answered after %v; known everywhere: %v", via, took, known())
			}
		}
	})
}

func TestStatusShowsEachNodesPartInTheQuorum(t *testing.T) {
	inTrio(t, func(c *cluster) {
		c.configure(4, "broker", voters(1, 2, 3))
		c.start(4)
		c.awaitServing(1, 2, 3, 4)
		leader, follower := c.leader(), c.follower()
		if s := c.hosts[leader].Status(); s.State != "leader" || s.VoteID != leader || s.CommitLatency <= 0 {
			t.Errorf("the leader has %+v", s)
		}
		if s := c.hosts[4].Status(); s.State != "observer" || s.VoteID != -1 || s.LastIndex != s.CommitIndex {
			t.Errorf("the plain broker has %+v", s)
		}
		if s := c.hosts[follower].Status(); s.State != "follower" || s.LastIndex < s.CommitIndex {
			t.Errorf("a follower has %+v", s)
		}
		c.isolate(follower)
		c.within(5*time.Second, "the isolated voter campaigns",
			func() bool { return c.hosts[follower].Status().State == "prospective" })
		if n := c.hosts[follower].Status().Traffic; n.Responses == 0 || n.Requests <= n.Responses ||
			n.BytesOut <= n.Requests || n.BytesIn <= n.Responses {
			t.Errorf("after calls that were answered, and some that were not: %+v", n)
		}
	})
}

func TestAdminRequestOutlastsAnElection(t *testing.T) {
	inTrio(t, func(c *cluster) {
		leader, via := c.leader(), c.follower()
		c.isolate(leader)
		c.create(via, "during", 1, 2)
	})
}

func TestWithoutAQuorumRequestsTimeOutAndTheLogSaysWhoIsMissing(t *testing.T) {
	inTrio(t, func(c *cluster) {
		last := c.leader()
		gone := c.others(last)
		c.kill(gone...)
		if err := c.tryCreate(last, "late", 1, 1); !errors.Is(err, kerr.RequestTimedOut) {
			t.Errorf("create gave %v", err)
		}
		time.Sleep(3 * time.Second)
		c.logged("has no leader", "needed=2", fmt.Sprintf("node%d:9093: connection refused", gone[0]))
		if h := c.hosts[last]; h.Status().Active || time.Since(h.LastContact()) < 3*time.Second {
			t.Errorf("status %+v, last contact %v ago", h.Status(), time.Since(h.LastContact()))
		}
		began := time.Now()
		if err := c.hosts[last].leave(c.t.Context()); err == nil || time.Since(began) > time.Second {
			t.Errorf("leaving took %v and gave %v", time.Since(began), err)
		}
	})
}

func TestDeposedControllerGivesNoAnswerFromItsOldState(t *testing.T) {
	inTrio(t, func(c *cluster) {
		old, other := c.leader(), c.follower()
		c.isolate(old)
		c.admin(other, &kmsg.DeleteTopicsRequest{Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new("t")}}})
		if !c.hosts[old].Status().Active {
			t.Fatal("the old controller has already noticed")
		}
		if err := c.tryCreate(old, "t", 1, 1); !errors.Is(err, kerr.RequestTimedOut) {
			t.Errorf("create gave %v", err)
		}
	})
}

func TestProducerIDsAreNeverGivenTwice(t *testing.T) {
	inTrio(t, func(c *cluster) {
		var next int64
		for range 3 {
			first, count, err := c.hosts[c.follower()].AllocateProducerIDs(c.t.Context())
			if err != nil || first < next || count <= 0 {
				t.Fatalf("got %d ids from %d (%v) after those below %d", count, first, err, next)
			}
			next = first + int64(count)
			c.kill(1, 2, 3)
			c.start(1, 2, 3)
			c.awaitServing(1, 2, 3)
		}
	})
}

func TestISRChangesAreAnsweredOneByOne(t *testing.T) {
	inTrio(t, func(c *cluster) {
		h := c.hosts[c.follower()]
		topic := h.image().Topic("t")
		var changes []ISRChange
		for i := range topic.PartitionCount() {
			p := topic.Partition(i)
			changes = append(changes, ISRChange{
				TopicID: topic.ID, Partition: i, LeaderEpoch: p.LeaderEpoch, PartitionEpoch: p.Epoch,
				ISR: []BrokerProcess{{ID: h.id, BrokerEpoch: -1}},
			})
		}
		results, err := h.AlterPartition(c.t.Context(), changes)
		if err != nil || len(results) != len(changes) {
			c.t.Fatalf("%d changes gave %v, %v", len(changes), results, err)
		}
		for i, result := range results {
			var want error
			if topic.Partition(int32(i)).Leader != h.id {
				want = kerr.InvalidRequest
			}
			if !errors.Is(result, want) {
				t.Errorf("partition %d: got %v, want %v", i, result, want)
			}
		}
	})
}

func TestDamagedReplicaResigns(t *testing.T) {
	inTrio(t, func(c *cluster) {
		topic := c.hosts[1].image().Topic("t")
		leader := topic.Partition(0).Leader
		index, err := c.hosts[leader].Resign(c.t.Context(), []PartitionID{{TopicID: topic.ID}})
		c.must(err)
		image, err := c.hosts[leader].Await(c.t.Context(), index)
		c.must(err)
		if p := image.Topic("t").Partition(0); p.Leader == leader || p.Leader < 0 {
			t.Errorf("after %d resigned: %+v", leader, p)
		}
	})
}

func TestFailedSyncStopsTheNodeAndAcknowledgesNothing(t *testing.T) {
	inCluster(t, func(c *cluster) {
		h := c.startAlone()
		h.store.PowerCut()
		if resp, _, err := h.Admin(c.t.Context(), createRequest("t", 1, 1)); err == nil {
			t.Errorf("got %+v", resp)
		}
		c.awaitFailure(1, "store is closed")
	})
}

func TestCloseEndsEveryWait(t *testing.T) {
	inCluster(t, func(c *cluster) {
		h := c.configure(1, both, voters(1, 2, 3))
		c.start(1)
		ctx, errs := context.Background(), make(chan error)
		waits := []func() error{
			func() error { _, err := h.Await(ctx, 1); return err },
			func() error { _, _, err := h.Admin(ctx, createRequest("t", 1, 1)); return err },
			func() error { _, _, err := h.AllocateProducerIDs(ctx); return err },
		}
		for _, wait := range waits {
			go func() { errs <- wait() }()
		}
		time.Sleep(time.Second)
		c.kill(1)
		for range waits {
			if err := <-errs; !errors.Is(err, ErrClosed) {
				t.Errorf("a wait ended with %v", err)
			}
		}
		c.must(h.Err())
	})
}
