package replica_test

import (
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/log/vfs"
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
	synctest.Test(t, func(t *testing.T) {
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
