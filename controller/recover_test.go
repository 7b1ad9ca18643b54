package controller

import (
	"slices"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/controller/metadata"
)

func TestRecoveryFromALostMajority(t *testing.T) {
	inTrio(t, func(c *cluster) {
		c.expectTwoHistories()
		c.create(1, "last", 1, 1)
		survivor := c.hosts[3]
		// The survivor misses a block of producer ids and an election.
		c.kill(3)
		first, count, err := c.hosts[1].AllocateProducerIDs(c.t.Context())
		c.must(err)
		c.within(time.Second, "its partitions move", c.everywhere(c.running(), ledWithout(3)))
		lost := c.hosts[1].image()
		c.kill(1, 2)

		for _, apply := range []bool{false, true} {
			recovery, err := Recover(survivor.cfg, survivor.store, apply)
			if err != nil || recovery.NodeID != 3 || !slices.Equal(recovery.Voters, []int32{1, 2, 3}) ||
				recovery.ClusterID != lost.ClusterID() {
				t.Fatalf("got %+v, %v", recovery, err)
			}
		}
		c.start(3)
		c.awaitVoters(3)
		c.awaitServing(3)
		m := survivor.image()
		if m.Topic("last") == nil || m.NextProducerID() < first+int64(count) || m.Index() <= lost.Index() ||
			m.Topic("t").Partition(0).LeaderEpoch <= lost.Topic("t").Partition(0).LeaderEpoch {
			t.Error("recovery lost a topic, or will use a number again")
		}

		// As far as it knows it is in every ISR, but it left them, and node 1 has more records.
		c.hosts[1].logEnd = 10
		time.Sleep(10 * time.Second)
		if !allPartitions(func(p *metadata.Partition) bool { return p.Leader < 0 })(survivor.image()) {
			t.Error("the survivor leads on the strength of its own stale metadata")
		}

		// An old voter that comes back is kept out, and told what to do.
		c.start(1)
		time.Sleep(5 * time.Second)
		c.awaitVoters(3)
		c.logged("on=1", "without its quorum directory")
		c.kill(1)
		c.hosts[1].store = &slowStore{MemStore: NewMemStore()}
		c.wipe(2)
		c.start(1, 2)
		c.awaitVoters(1, 2, 3)
		c.within(time.Second, "the longest log leads", c.everywhere(c.running(),
			allPartitions(func(p *metadata.Partition) bool { return p.Leader == 1 })))
	})
}

func TestRecoveryNeedsMetadata(t *testing.T) {
	inCluster(t, func(c *cluster) {
		h := c.configure(1, both, voters(1, 2, 3))
		c.start(1)
		c.expectNoCluster(1)
		c.kill(1)
		const apply = true
		if _, err := Recover(h.cfg, h.store, apply); err == nil {
			t.Error("a node that never had metadata was recovered")
		}
	})
}
