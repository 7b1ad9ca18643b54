package controller

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// inQuintet starts three voters that are brokers and two plain brokers, with a topic "t" on all.
func inQuintet(t *testing.T, test func(c *cluster)) {
	inCluster(t, func(c *cluster) {
		c.form(1, 2, 3)
		c.configure(4, "broker", voters(1, 2, 3))
		c.configure(5, "broker", voters(1, 2, 3))
		c.start(4, 5)
		c.awaitServing(1, 2, 3, 4, 5)
		c.create(1, "t", 10, 3)
		test(c)
	})
}

func TestANodeWhoseMetadataDiskHangsIsFencedUntilItThaws(t *testing.T) {
	for name, tt := range map[string]struct {
		victim func(*cluster) int32
		limit  time.Duration
	}{
		"a follower":            {(*cluster).follower, 6500 * time.Millisecond},
		"the active controller": {(*cluster).leader, 11 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			inQuintet(t, func(c *cluster) {
				victim := c.hosts[tt.victim(c)]
				victim.store.hang()
				c.kill(4) // the victim is now elected, but does not learn of it
				rest := c.others(victim.id)
				c.within(tt.limit, "the partitions move on", c.everywhere(rest, ledWithout(victim.id)))
				c.must(c.tryCreate(victim.id, "later", 1, 3))
				c.expectStalled(victim)
				if !victim.Deposed() || time.Since(victim.LastContact()) < 2*time.Second {
					c.t.Errorf("its broker takes itself for a leader, last in touch at %v", victim.LastContact())
				}

				time.Sleep(time.Minute)
				c.awaitServing(rest...)
				if c.logs.Count("broker=5 reason") > 0 {
					c.t.Error("a broker that only followed the victim was fenced")
				}
				if !c.hosts[5].image().Broker(victim.id).Fenced {
					c.t.Error("the victim was let back while its disk hangs")
				}

				victim.store.thaw()
				c.start(4)
				c.awaitServing(1, 2, 3, 4, 5)
				c.awaitFullISRs()
				c.must(victim.Stale())
				if dirs := c.hosts[5].StalledDirs(c.t.Context()); len(dirs) > 0 {
					c.t.Errorf("after the thaw, %v still count as stalled", dirs)
				}
			})
		})
	}
}

// expectStalled checks that a node knows of its disk, and that every node can tell.
func (c *cluster) expectStalled(h *host) {
	c.t.Helper()
	dir := h.cfg.MetadataDir
	c.logged(fmt.Sprint("on=", h.id), "does not answer", dir)
	if err := h.Stale(); err == nil || !strings.Contains(err.Error(), dir) || h.Status().Active {
		c.t.Errorf("node %d says %v, and has status %+v", h.id, err, h.Status())
	}
	for _, id := range c.running() {
		got := c.hosts[id].StalledDirs(c.t.Context())
		if !slices.Equal(got, []StalledDir{{NodeID: h.id, Path: dir}}) {
			c.t.Errorf("node %d names %v", id, got)
		}
	}
}

func TestANodeWhoseDiskHangsStaysFencedAndStaleUnderANewController(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.form(1, 2, 3, 4, 5)
		victim := c.hosts[c.follower()]
		victim.store.hang()
		c.create(c.leader(), "t", 5, 3)
		time.Sleep(10 * time.Second)
		c.kill(c.leader())
		unfenced := c.logs.Count("a broker is serving")
		time.Sleep(time.Minute)
		if c.logs.Count("a broker is serving") > unfenced {
			c.t.Error("it was unfenced")
		}
		c.expectStalled(victim)
		c.kill(c.leader()) // now there is no quorum
		time.Sleep(time.Minute)
		c.expectStalled(victim)
	})
}

func TestAQuorumWhoseDisksAllStallKeepsItsLeaderAndItsBrokers(t *testing.T) {
	inTrio(t, func(c *cluster) {
		term := c.hosts[1].Status().Term
		c.undisturbed(func() {
			for _, h := range c.hosts {
				h.store.hang()
			}
			_ = c.tryCreate(1, "later", 1, 3) // this times out
			time.Sleep(time.Minute)
			if dirs := c.hosts[1].StalledDirs(c.t.Context()); len(dirs) != 3 {
				c.t.Errorf("the stalled directories are %v", dirs)
			}
			for _, h := range c.hosts {
				c.must(h.Stale())
				h.store.thaw()
			}
		})
		if now := c.hosts[1].Status().Term; now != term {
			c.t.Errorf("the term went from %d to %d", term, now)
		}
	})
}

func TestAVoterIsStaleOnlyWhileAWorkingQuorumIsAheadOfIt(t *testing.T) {
	inTrio(t, func(c *cluster) {
		leader, victim := c.leader(), c.hosts[c.follower()]
		c.sever(leader, victim.id)
		c.within(10*time.Second, "it is fenced", c.everywhere([]int32{leader},
			func(m *metadata.Image) bool { return m.Broker(victim.id).Fenced }))
		c.within(4*time.Second, "it learns so from the third", func() bool { return victim.Stale() != nil })
		c.kill(c.others(victim.id)...)
		c.within(15*time.Second, "it serves what it has", func() bool { return victim.Stale() == nil })
	})
}

func TestAVoterThatFollowsALittleLateIsNeverStale(t *testing.T) {
	inTrio(t, func(c *cluster) {
		leader, slow := c.hosts[c.leader()], c.hosts[c.follower()]
		slow.store.delay.Store(int64(400 * time.Millisecond))
		for range 200 {
			_, _, err := leader.AllocateProducerIDs(c.t.Context())
			c.must(err)
			time.Sleep(50 * time.Millisecond)
			c.must(slow.Stale())
		}
	})
}
