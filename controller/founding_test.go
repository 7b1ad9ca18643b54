package controller

import (
	"fmt"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/controller/metadata"
)

func (c *cluster) expectNoCluster(ids ...int32) {
	c.t.Helper()
	time.Sleep(5 * time.Second)
	if !c.everywhere(ids, func(m *metadata.Image) bool { return m.ClusterID() == "" })() {
		c.t.Fatal("a cluster was founded")
	}
}

func TestFoundingWaitsForEveryVoter(t *testing.T) {
	inCluster(t, func(c *cluster) {
		for _, id := range []int32{1, 2, 3} {
			c.configure(id, both, voters(3, 1, 2))
		}
		c.hosts[3].settings["ottla.cluster.id"] = "chosen"
		c.start(1, 2)
		c.expectNoCluster(1, 2)
		c.logged("node 3 is missing", "node3:9093: connection refused")
		c.start(3)
		c.awaitServing(1, 2, 3)
		if id := c.hosts[2].image().ClusterID(); id != "chosen" {
			t.Errorf("the cluster id is %q", id)
		}
	})
}

func TestFoundingSurvivesAFaultAtAnyMoment(t *testing.T) {
	for step := range 16 {
		for victim := int32(1); victim <= 3; victim++ {
			inCluster(t, func(c *cluster) {
				for _, id := range []int32{1, 2, 3} {
					c.configure(id, both, voters(1, 2, 3))
				}
				c.start(1, 2, 3)
				time.Sleep(time.Duration(step) * time.Millisecond)
				c.kill(victim)
				if step%2 == 1 {
					c.wipe(victim)
				}
				c.start(victim)
				c.awaitServing(1, 2, 3)
				c.awaitVoters(1, 2, 3)
			})
		}
	}
}

func TestNodesThatDisagreeFoundNothing(t *testing.T) {
	for name, tt := range map[string]struct {
		change func(c *cluster)
		log    string
	}{
		"on the voters": {func(c *cluster) { c.configure(2, both, voters(1, 2, 3)) }, "names [1 2] here but [1 2 3]"},
		"on the cluster id": {func(c *cluster) {
			c.hosts[1].clusterID, c.hosts[2].clusterID = "one", "two"
		}, "expects cluster"},
		"because they only join": {func(c *cluster) {
			c.configure(1, both, bootstrap(1, 2))
			c.configure(2, both, bootstrap(1, 2))
		}, "only the nodes in controller.quorum.voters"},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(c *cluster) {
				c.configure(1, both, voters(1, 2))
				c.configure(2, both, voters(1, 2))
				tt.change(c)
				c.start(1, 2)
				c.expectNoCluster(1, 2)
				c.logged(tt.log)
			})
		})
	}
}

func TestNoClusterIsFoundedOverPartitions(t *testing.T) {
	inCluster(t, func(c *cluster) {
		h := c.configure(1, both, nil)
		h.hasData = true
		c.start(1)
		c.awaitFailure(1, "holds partitions")
		if stored, err := h.store.Load(); err != nil || stored.RaftID != 0 {
			t.Errorf("the store now holds %+v, %v", stored, err)
		}
	})
	inCluster(t, func(c *cluster) {
		c.configure(1, both, voters(1, 2))
		c.configure(2, both, voters(1, 2)).hasData = true
		c.start(1, 2)
		c.expectNoCluster(1, 2)
		c.awaitFailure(2, "holds partitions")
	})
}

func TestWipedMajorityFoundsNoSecondCluster(t *testing.T) {
	inTrio(t, func(c *cluster) {
		c.kill(1, 2, 3)
		c.wipe(1)
		c.wipe(2)
		c.start(1, 2)
		c.expectNoCluster(1, 2)
		c.start(3)
		time.Sleep(10 * time.Second)
		for _, id := range c.running() {
			if s := c.hosts[id].Status(); s.LeaderID >= 0 {
				t.Errorf("node %d follows %d, with the votes of empty disks", id, s.LeaderID)
			}
		}
	})
}

func TestDiskOfAnotherClusterOrNodeIsRefused(t *testing.T) {
	inTrio(t, func(c *cluster) {
		c.configure(4, "broker", voters(1, 2, 3)).clusterID = "other"
		c.start(4)
		c.awaitFailure(4, `belongs to cluster "other"`)

		c.kill(2, 3)
		c.hosts[2].disk = c.hosts[3].disk
		c.start(2)
		c.awaitFailure(2, "belongs to node 3")

		c.hosts[3].clusterID = "other"
		c.start(3)
		c.awaitFailure(3, "its stored metadata")
	})
}

func TestSecondFoundingUnderTheSameIDDisturbsNobody(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.expectTwoHistories()
		c.configure(1, both, voters(1)).settings["ottla.cluster.id"] = "fixed"
		broker := c.configure(2, "broker", voters(1))
		c.start(1, 2)
		c.awaitServing(1, 2)
		for i := range 10 {
			c.create(1, fmt.Sprint("t", i), 1, 2)
		}
		c.stop(2)
		c.start(2)
		c.awaitServing(1, 2)
		c.kill(1)
		c.wipe(1)
		c.start(1)
		c.awaitFailure(1, "node 2 still has it as a voter")
		if broker.image().TopicCount() != 10 || c.hosts[1].image().Broker(2) != nil {
			t.Fatal("the broker followed the second quorum")
		}

		// With no node of the first cluster running, nothing can tell that it existed.
		c.kill(1, 2)
		c.wipe(1)
		broker.cleanEpoch = broker.epoch.Load()
		c.start(1, 2)
		c.awaitFailure(2, "founded again")
	})
}

func TestAddressesMayChange(t *testing.T) {
	inTrio(t, func(c *cluster) {
		moved := func(id int32, name string) func() bool {
			return func() bool { return c.hosts[1].Status().Voters[id-1].Address == name+":9093" }
		}
		// One node moves, and the others' settings still name its old address.
		c.kill(3)
		c.configure(3, both, bootstrap(1, 2)).name = "moved"
		c.start(3)
		c.awaitServing(1, 2, 3)
		c.within(time.Second, "the new address is stored", moved(3, "moved"))

		// All move at once, so that only the settings are right.
		c.kill(1, 2, 3)
		for _, id := range []int32{1, 2, 3} {
			settings := map[string]string{"controller.quorum.voters": "1@new1:9093,2@new2:9093,3@new3:9093"}
			c.configure(id, both, settings).name = fmt.Sprint("new", id)
		}
		c.start(1, 2, 3)
		c.awaitServing(1, 2, 3)
		c.within(time.Second, "the new address is stored", moved(2, "new2"))
	})
}
