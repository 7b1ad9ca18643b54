package fetcher_test

import (
	"testing"
	"time"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/protocol"
)

// withSyncsOf runs a test in which the follower reports its syncs, and each takes the given time.
func withSyncsOf(t *testing.T, syncTime time.Duration, test func(*fixture, *leader)) {
	with(t, nil, func(f *fixture, l *leader) {
		l.want(bothEmpty)
		f.Commit(&metadata.SetLevel{Level: format.Level2})
		l.answer(batch(0, 0)) // the first append of a log takes several syncs
		l.want("#1 0@1/1")
		f.Disk.Inject(func(op vfs.Op, _ string) error {
			if op == vfs.OpSync {
				time.Sleep(syncTime)
			}
			return nil
		})
		test(f, l)
	})
}

func (l *leader) wantSynced(want int64) {
	l.f.t.Helper()
	if got := protocol.OffsetTag(&l.fetch.Topics[0].Partitions[0].UnknownTags, protocol.SyncedTag); got != want {
		l.f.t.Fatalf("the follower has synced up to %d, want %d", got, want)
	}
}

func TestAFastDiskReportsItsSyncWithTheNextFetch(t *testing.T) {
	withSyncsOf(t, 300*time.Microsecond, func(_ *fixture, l *leader) {
		l.answer(batch(0, 1))
		l.want("#2 0@2/1")
		l.wantSynced(2)
		l.want("nothing")
	})
}

func TestASlowDiskReportsItsWriteAtOnceAndItsSyncLater(t *testing.T) {
	const syncTime = 100 * time.Millisecond
	withSyncsOf(t, syncTime, func(_ *fixture, l *leader) {
		l.answer(batch(0, 1))
		l.want("#2 0@2/1")
		l.wantSynced(1)
		time.Sleep(syncTime)
		l.want("ping")
		l.want("#3 0@2/1")
		l.wantSynced(2)
	})
}
