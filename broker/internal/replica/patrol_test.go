package replica_test

import (
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
)

func TestALeaderResignsIfItsDiskStallsButNotIfItIsSlow(t *testing.T) {
	for _, op := range []vfs.Op{vfs.OpWrite, vfs.OpSync} {
		with(t, nil, func(f *fixture) {
			f.configure(map[string]string{"flush.messages": "1"})
			write := func(delay time.Duration) {
				delayed := make(chan struct{}, 1)
				f.Disk.Inject(func(got vfs.Op, _ string) error {
					if got == op && len(delayed) == 0 {
						delayed <- struct{}{}
						time.Sleep(delay)
					}
					return nil
				})
				written, err := f.p.Append(replicatest.Batch(1), replica.AnyEpoch, false, time.Now())
				f.wantErr(err, nil)
				f.wantErr(f.p.Await(f.t.Context(), written.Promise), nil)
				f.fetch(written.Promise.End, 2, 3)
			}
			for range 5 {
				write(maxLag / 2)
			}
			f.wantResignations("[]")
			write(2 * maxLag)
			f.wantResignations("[false]")
			time.Sleep(2 * maxLag)
			f.wantResignations("[]")
		})
	}
}

func TestTheReplicasOfAFailedDiskResignTogether(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		const partitions = 40
		b := replicatest.Start(t, partitions, nil)
		b.Disk.Inject(func(vfs.Op, string) error { return syscall.EIO })
		if _, err := b.Replica(0).Append(replicatest.Batch(1), replica.AnyEpoch, false, time.Now()); err == nil {
			t.Fatal("the append did not fail")
		}
		time.Sleep(10 * time.Second)
		if most := b.MostResigned(); most != partitions {
			t.Errorf("at most %d of %d replicas resigned in one call", most, partitions)
		}
	})
}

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
			if step.change(); f.Scanned() != step.want {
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
