package replica_test

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
)

// hang makes an operation on the paths that contain name wait until release is called.
func (f *fixture) hang(op vfs.Op, name string) (release func()) {
	hung := make(chan struct{})
	release = sync.OnceFunc(func() { close(hung) })
	f.t.Cleanup(release)
	f.Disk.Inject(func(got vfs.Op, path string) error {
		if got == op && strings.Contains(path, name) {
			<-hung
		}
		return nil
	})
	return release
}

func (f *fixture) appendLater() <-chan error {
	return later(func() error {
		_, err := f.p.Append(replicatest.Batch(1), replica.AnyEpoch, replica.AcksLeader, time.Now())
		return err
	})
}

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
				written, err := f.p.Append(replicatest.Batch(1), replica.AnyEpoch, replica.AcksLeader, time.Now())
				f.wantErr(err, nil)
				if delay < maxLag {
					f.wantErr(f.p.Await(f.t.Context(), written.Pending), nil)
					f.fetch(written.Pending.RequiredOffset, 2, 3)
				} else if op == vfs.OpSync {
					f.wantErr(f.p.Await(f.t.Context(), written.Pending), kerr.KafkaStorageError)
					time.Sleep(maxLag)
				}
			}
			for range 5 {
				write(maxLag / 2)
			}
			f.wantResignations("[]")
			write(2 * maxLag)
			f.wantResignations("[false]")
			time.Sleep(2 * time.Second) // until the directory is seen to answer
			f.Requests()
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
		if _, err := b.Replica(0).Append(replicatest.Batch(1), replica.AnyEpoch, replica.AcksLeader, time.Now()); err == nil {
			t.Fatal("the append did not fail")
		}
		time.Sleep(10 * time.Second)
		if most := b.MostResigned(); most != partitions {
			t.Errorf("at most %d of %d replicas resigned in one call", most, partitions)
		}
	})
}

func TestAWriteThatHangsHoldsUpNoMetadata(t *testing.T) {
	with(t, nil, func(f *fixture) {
		release := f.hang(vfs.OpWrite, "orders-0")
		hung, queued := f.appendLater(), f.appendLater()
		f.Elect(2)
		f.wantErr(<-queued, kerr.NotLeaderForPartition)
		f.Commit(put(1, 1))
		f.Append(1)

		// Its log may still grow, so it sends no fetch and is not compared in an election.
		_, _, follows := f.p.FollowerFetchState(2)
		if state := f.LogEnd(f.p.ID().TopicID, 0).State; follows || state != controller.LogUnreadable {
			t.Fatalf("it follows: %t, and reports the log state %d", follows, state)
		}
		var announced atomic.Bool
		f.OnChange(func([]*replica.Partition) { announced.Store(true) })
		release()
		f.wantErr(<-hung, kerr.NotLeaderForPartition)
		f.wantToFollowFrom(1)
		synctest.Wait()
		if !announced.Load() {
			t.Error("the fetchers were not told that it follows now")
		}
	})
}

func TestANewLeaderEpochBeginsAfterTheWriteOfTheLastOne(t *testing.T) {
	with(t, nil, func(f *fixture) {
		release := f.hang(vfs.OpWrite, "orders-0")
		hung, queued := f.appendLater(), f.appendLater()
		f.Elect(1)
		_, err := f.p.LeaderOffsets(1)
		f.wantErr(err, kerr.NotLeaderForPartition)
		var found log.Offsets
		leading := later(func() (err error) {
			found, err = f.p.AwaitLeading(f.t.Context(), 1)
			return err
		})
		release()
		f.wantErr(errors.Join(<-hung, <-queued, <-leading), nil)
		if l := f.p.Log(); found.End == 0 || l.EpochAt(0) != 0 || l.EpochAt(1) != 1 {
			t.Errorf("it began to lead at %d, and has the epochs %d and %d", found.End, l.EpochAt(0), l.EpochAt(1))
		}
	})
}

func TestAStalledDirectoryCostsOnlyItsOwnReplicas(t *testing.T) {
	with(t, map[string]string{"log.dirs": "/one,/two"}, func(f *fixture) {
		f.Commit(put(1, 1, 2))
		stalled, other := f.p.Status().Dir, f.Replica(1).Status().Dir
		if stalled == other {
			t.Fatalf("both logs are in %s", other)
		}
		f.fetch(0, 2, 3)
		release := f.hang(vfs.OpWrite, stalled)
		hung, queued := f.appendLater(), f.appendLater()

		// More new logs than it has workers are meant for the directory before it is seen to hang.
		var records []metadata.Record
		for index := range int32(100) {
			records = append(records, put(2+index, 1))
		}
		f.Commit(records...)
		time.Sleep(maxLag + 5*time.Second)
		f.wantErr(<-queued, kerr.KafkaStorageError)
		f.wantResignations("[false]")
		if most := f.MostResigned(); most != 1 {
			t.Errorf("%d replicas withdrew, want only the one that has a successor", most)
		}
		serving := 0
		for p := range f.All() {
			if p.Writable(replica.AnyEpoch, replica.AcksLeader) == nil {
				serving++
			}
		}
		if serving != 1+100-16 {
			t.Errorf("%d replicas serve, want all but the leader and the 16 whose creation hangs", serving)
		}

		release()
		f.wantErr(<-hung, nil)
		time.Sleep(2 * time.Second)
		for p := range f.All() {
			f.wantErr(p.Writable(replica.AnyEpoch, replica.AcksLeader), nil)
		}
	})
}

func TestFollowersStayInSyncUntilTheirLeadersDiskCountsAsStalled(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.fetch(0, 2, 3)
		f.Append(0)
		time.Sleep(maxLag / 3)
		f.hang(vfs.OpSync, "orders-0")
		go func() { _ = f.p.Sync() }()
		time.Sleep(maxLag + 5*time.Second)
		f.wantProposals("[]")
	})
}

func TestAStalledReplicaTellsAnElectionThatItCannotBeRead(t *testing.T) {
	with(t, nil, func(f *fixture) {
		f.hang(vfs.OpSync, "orders-0")
		f.Append(0)
		go func() { _ = f.p.Sync() }()
		time.Sleep(maxLag + 5*time.Second)
		f.Change(func(p *metadata.Partition) {
			p.Leader, p.LeaderEpoch, p.ISR, p.LastKnownELR = metadata.NoLeader, p.LeaderEpoch+1, nil, []int32{1}
		})
		if state := f.LogEnd(f.p.ID().TopicID, 0).State; state != controller.LogUnreadable {
			t.Errorf("it reports the log state %d", state)
		}
	})
}
