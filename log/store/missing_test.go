package store_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"
	"github.com/ottla-dev/ottla/log/store"
)

func TestADirectoryThatFailsWhileItIsLoadedReturnsLater(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		Must(t, r.Dirs.Adopt("cluster"))
		other := r.Create("other")
		Must(t, AppendTo(other))
		r.Stop()
		dirs, err := store.OpenDirs(r.Disk.Mount(), r.Config.LogDirs, 1)
		Must(t, err)
		r.Disk.Degrade(vfs.Faults{Under: other.Dir(), ErrorRate: 1})
		r.Store, err = store.Open(dirs, r.Options())
		Must(t, err)
		registered := r.Store.DirectoryIDs()
		Equal(t, "directories to register", len(registered), 1)

		r.Kill()
		r.Start()
		EqualList(t, "the logs that return", r.Store.Returned(registered),
			store.ReturnedLog{ID: other.ID(), Directory: r.Store.DirectoryIDs()[1]})
	}, TwoDirs)
}

func TestAnOldCopyReturnsOnlyIfItsPartitionHasNoLog(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		Must(t, r.Dirs.Adopt("cluster"))
		setAsideWhole(r, 5)
		r.Restart()
		dir := r.Store.DirectoryIDs()[0]
		EqualList(t, "the logs that return", r.Store.Returned(nil), store.ReturnedLog{ID: Orders, Directory: dir})

		r.Stop()
		r.Remove(OrdersDir)
		Must(t, r.Open())
		nameless := log.ID{TopicID: Orders.TopicID, Partition: Orders.Partition}
		EqualList(t, "the logs that return", r.Store.Returned(nil), store.ReturnedLog{ID: nameless, Directory: dir})
		Must(t, r.Store.SetAsideOutdated(Orders, "it is outdated"))
		Equal(t, "that it can be put back", r.Store.HasOldCopy(Orders), false)
	})
}

func TestALogWhoseCreationWasCutShortStillSupersedesOneThatWasUnavailable(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		old := r.Create("other")
		Must(t, AppendTo(old))
		restart := func() {
			r.Kill()
			r.Disk.Degrade(vfs.Faults{Under: old.Dir(), ErrorRate: 1})
			r.Start()
		}
		restart()
		r.FailOn(vfs.OpRemove, "ottla.partial", syscall.EIO)
		_, err := r.Store.Create(old.ID(), r.Settings)
		WantError(t, err, log.ErrOffline)
		restart()
		Must(t, errors.Join(AppendTo(r.Create("other")), AppendTo(r.Create("other"))))

		r.Kill()
		r.Start()
		Equal(t, "the end", r.Create("other").Offsets().End, 2)
	}, TwoDirs)
}

func TestATopicThatWasDeletedWhileItsDirectoryWasUnavailableCanStillComeBack(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		r := NewRigAt(t, format.Level2, 1, TwoDirs)
		old := r.Create("other")
		Must(t, AppendTo(old))
		r.Kill()
		r.Disk.Degrade(vfs.Faults{Under: old.Dir(), ErrorRate: 1})
		r.Start()
		successor := old.ID()
		successor.TopicID[1]++
		l, err := r.Store.Create(successor, r.Settings)
		Must(t, err)
		Must(t, errors.Join(AppendTo(l), AppendTo(l)))

		r.Kill()
		r.Start()
		EqualList(t, "what is set aside", r.Store.Strays())
		Equal(t, "the end of the deleted topic", r.Store.Find(old.ID()).Offsets().End, 1)
		Equal(t, "the end of its successor", r.Store.Get(successor).Offsets().End, 2)
	})
}
