package controller

import (
	"bytes"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
)

// raise asks, through a node, for a format level.
func (c *cluster) raise(via int32, level format.Level) error {
	return kerr.ErrorForCode(c.admin(via, &kmsg.UpdateFeaturesRequest{
		FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{
			{Feature: metadata.LevelFeature, MaxVersionLevel: int16(level), UpgradeType: 1},
		},
	}).(*kmsg.UpdateFeaturesResponse).ErrorCode)
}

// storedVersions returns the version of the roster in a stopped node's snapshot, and those of the
// metadata entries after it. Each is the number of its format level.
func (c *cluster) storedVersions(id int32) []byte {
	stored, err := c.hosts[id].store.Load()
	c.must(err)
	versions := []byte{stored.Snapshot.GetData()[0]}
	for _, e := range stored.Entries {
		if e.GetType() == raftpb.EntryNormal && len(e.GetData()) > 0 {
			versions = append(versions, e.GetData()[0])
		}
	}
	return slices.Compact(versions)
}

func TestFoundersAgreeOnTheLowestOfTheirLevels(t *testing.T) {
	for oldest, want := range map[format.Level]format.Level{0: format.MaxLevel, format.Level1: format.Level1} {
		inCluster(t, func(c *cluster) {
			c.configure(3, both, voters(1, 2, 3)).foundingLevel = oldest
			c.form(1, 2, 3)
			if got := c.hosts[1].image().Level(); got != want {
				c.t.Errorf("with a founder at %d, the cluster is at level %d", oldest, got)
			}
		})
	}
}

func TestNodesThatMissTheRiseOfTheLevelCatchUp(t *testing.T) {
	const snapshotEvery, topics = 8, 30
	inCluster(t, func(c *cluster) {
		for _, id := range []int32{1, 2, 3} {
			h := c.configure(id, both, voters(1, 2, 3))
			h.foundingLevel, h.snapshotEvery = format.Level1, snapshotEvery
		}
		c.configure(4, "broker", voters(1, 2, 3))
		c.configure(5, "broker", voters(1, 2, 3))
		c.start(1, 2, 3, 4)
		c.awaitServing(1, 2, 3, 4)
		c.create(1, "before", 3, 3)
		c.kill(3)
		c.isolate(4)
		time.Sleep(2 * time.Second)
		if got := c.storedVersions(3); !slices.Equal(got, []byte{1}) {
			t.Errorf("at level 1 the store has the versions %v", got)
		}
		c.network.watchCalls(func(request, reply []byte) {
			if request[0] != 1 || reply[0] != 1 {
				t.Errorf("at level 1 a call was %q, and its reply %q", request, reply)
			}
		})
		c.create(1, "last", 1, 1)

		var snapshots atomic.Int32
		c.network.watchCalls(func(request, reply []byte) {
			if bytes.Contains(reply, []byte(`"Snapshot":"`)) {
				t.Errorf("a snapshot travelled in base64, for %q", request)
			}
			if wire.Kind(request[1]) == wire.KindFetch && bytes.Contains(reply, []byte("before")) {
				snapshots.Add(1)
			}
		})
		c.must(c.raise(1, format.Level2))
		for i := range topics {
			c.create(1, fmt.Sprint("after-", i), 1, 1)
		}
		// A voter and a broker are behind, and another broker knows no level at all.
		c.reconnect(4)
		c.start(3, 5)
		complete := c.everywhere(c.running(), func(m *metadata.Image) bool {
			return m.Level() == format.Level2 && m.TopicCount() == topics+2
		})
		c.within(3*time.Second, "all have every topic", complete)
		c.awaitServing(1, 2, 3, 4, 5)
		if snapshots.Load() < 2 {
			t.Errorf("the two brokers fetched %d snapshots", snapshots.Load())
		}

		c.kill(1, 2, 3)
		for _, id := range []int32{1, 2, 3} {
			if got := c.storedVersions(id); !slices.Equal(got, []byte{2}) {
				t.Errorf("at level 2 the store of node %d has the versions %v", id, got)
			}
		}
		c.start(1, 2, 3)
		c.within(time.Second, "all have every topic again", complete)
	})
}
