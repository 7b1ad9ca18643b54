package controller

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
)

func TestRollingUpgradeThenOlderNodesAreRefused(t *testing.T) {
	const next = format.MaxLevel + 1
	inTrio(t, func(c *cluster) {
		c.configure(4, "broker", voters(1, 2, 3))
		c.start(4)
		c.awaitServing(1, 2, 3, 4)
		restart := func(id int32, levels metadata.Levels) {
			c.stop(id)
			c.hosts[id].levels = levels
			c.start(id)
		}
		for _, id := range c.running() {
			c.expect(c.raise(1, next), kerr.InvalidUpdateVersion)
			restart(id, metadata.Levels{Min: format.MinLevel, Max: next})
			c.awaitServing(1, 2, 3, 4)
			c.create(id, fmt.Sprint("during-", id), 1, 3)
		}
		c.must(c.raise(1, next))
		if !c.everywhere(c.running(), func(m *metadata.Image) bool { return m.Level() == next })() {
			t.Fatal("the level has not risen everywhere")
		}
		for _, id := range []int32{4, 3} {
			restart(id, metadata.Levels{})
			c.awaitFailure(id, fmt.Sprint("the cluster is at format level ", next))
		}
		// A release that has dropped the old level can still replay the log that raised it.
		c.hosts[3].levels = metadata.Levels{Min: next, Max: next}
		c.start(3)
		c.awaitServing(1, 2, 3)
	})
}

func TestReleaseThatHasDroppedTheClustersLevelIsRefused(t *testing.T) {
	inTrio(t, func(c *cluster) {
		c.kill(3)
		c.hosts[3].levels = metadata.Levels{Min: format.MaxLevel + 1, Max: format.MaxLevel + 1}
		c.start(3)
		c.awaitFailure(3, "run a release of Ottla that supports it")
	})
}

func TestUnknownRecordStopsReplay(t *testing.T) {
	inCluster(t, func(c *cluster) {
		h := c.startAlone()
		entry := []byte{2, 0x0a, 3, 0xa2, 0x06, 0} // one record, of the kind with field number 100
		_, _ = h.quorum.Propose(c.t.Context(), h.Status().Term, entry)
		c.awaitFailure(1, "apply metadata entry")
	})
}

func TestLogIsTrimmedAndLateNodesGetSnapshots(t *testing.T) {
	const every, topics = 8, 50
	inCluster(t, func(c *cluster) {
		for _, id := range []int32{1, 2, 3} {
			c.configure(id, both, voters(1, 2, 3)).snapshotEvery = every
		}
		c.configure(4, "broker", voters(1, 2, 3))
		c.configure(5, "broker", voters(1, 2, 3))
		c.start(1, 2, 3, 4)
		c.awaitServing(1, 2, 3, 4)
		c.kill(3)
		c.isolate(4)
		time.Sleep(2 * time.Second)
		for i := range topics {
			c.create(1, fmt.Sprint("t", i), 1, 1)
		}
		c.reconnect(4)
		c.start(3, 5)
		complete := c.everywhere(c.running(), func(m *metadata.Image) bool { return m.TopicCount() == topics })
		c.within(3*time.Second, "all have every topic", complete)
		c.awaitServing(1, 2, 3, 4, 5)

		c.kill(1, 2, 3)
		for _, id := range []int32{1, 2, 3} {
			if stored, err := c.hosts[id].store.Load(); err != nil || len(stored.Entries) > every {
				t.Errorf("node %d stores %d entries (%v)", id, len(stored.Entries), err)
			}
		}
		c.start(1, 2, 3)
		c.within(time.Second, "all have every topic again", complete)
	})
}
