package replica_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/controller/metadata"
)

func (f *fixture) leadAlone() {
	f.Change(func(p *metadata.Partition) { p.Replicas, p.ISR, p.MinISR = []int32{1}, []int32{1}, 1 })
}

func TestScansLookOnlyAtLeadersThatHaveFollowers(t *testing.T) {
	with(t, nil, func(f *fixture) {
		for i, step := range []struct {
			change func()
			want   int
		}{
			{func() {}, 1},
			{func() { f.Elect(2) }, 0},
			{func() { f.Elect(1) }, 1},
			{f.leadAlone, 0},
			{func() { f.Change(func(p *metadata.Partition) { p.Replicas = []int32{1, 2} }) }, 1},
			{func() { f.Commit(&metadata.DeleteTopic{ID: replicatest.TopicID()}) }, 0},
		} {
			step.change()
			if f.Scanned() != step.want {
				t.Fatalf("after step %d scans look at %d replicas", i, f.Scanned())
			}
		}
	})
}

type changeCounter struct{ atomic.Int64 }

func (c *changeCounter) Changed(replica.Event) { c.Add(1) }

func TestTheWatchersOfALoneLeaderHearOfRetention(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.leadAlone()
		f.configure(map[string]string{"retention.ms": "1"})
		f.Append(0)
		time.Sleep(maxLag)
		var changes changeCounter
		f.p.Watch(&changes, replica.Appended)
		time.Sleep(f.Config().LogRetentionCheckInterval)
		if start := f.p.Status().Start; start != 1 || changes.Load() != 1 {
			t.Fatalf("the log starts at %d, and the watcher heard %d times", start, changes.Load())
		}
	})
}
