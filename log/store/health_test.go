package store_test

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/internal/catalog"
	. "github.com/ottla-dev/ottla/log/internal/logtest"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/vfs"
)

func TestOneDirectoryFailsAndTheOthersGoOn(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		busy, _, idle := r.Create("busy"), r.Create("well"), r.Create("idle")
		Must(t, errors.Join(AppendTo(busy), AppendTo(idle)))
		time.Sleep(2 * sweepInterval)
		failing := vfs.Faults{Under: "/second", ErrorRate: 1}
		r.Disk.Degrade(failing)
		WantError(t, AppendTo(busy), log.ErrOffline)
		time.Sleep((maxFailedWrites + 2) * sweepInterval)
		WantError(t, idle.Err(), log.ErrOffline)
		WantError(t, r.Store.Usage()[1].Err, log.ErrOffline)
		WantError(t, r.Store.Move(Orders, "/second", nil), log.ErrOffline)
		r.Fill(1)
		Equal(t, "a new log's directory", r.Create("new").Dir(), "/data")

		r.Kill()
		r.Disk.Degrade(failing)
		r.Start()
		Equal(t, "the end of a log in the healthy directory", r.Offsets().End, 1)
		WantError(t, r.Create("idle").Err(), log.ErrOffline) // it is not created again as an empty log
		Equal(t, "directories to register", len(r.Store.DirectoryIDs()), 1)
		Must(t, r.Store.Delete(busy.ID()))
		WantError(t, r.Store.Close(7), log.ErrOffline)

		r.Kill()
		r.Start()
		Equal(t, "the end of a log whose disk works again", r.Create("idle").Offsets().End, 1)
		Equal(t, "the previous epoch", r.Store.PreviousEpoch(), -1)
	}, TwoDirs)
}

func TestOneErrorTakesOnlyItsOwnLogOffline(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		other := r.Create("other")
		r.FailOn(vfs.OpSync, "other-0/00000000000000000000.log", syscall.EIO)
		WantError(t, AppendTo(other), log.ErrOffline)
		time.Sleep(time.Minute)
		Equal(t, "its health", other.Health(), log.DiskFailed)
		Equal(t, "a healthy log's health", r.Health(), log.Healthy)
		r.Fill(1)
	})
}

func TestTheStartFailsWithoutAWorkingDirectory(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		r.Stop()
		r.FailOn(vfs.OpWrite, catalog.File+vfs.TempSuffix, syscall.EIO)
		WantError(t, r.Open(), syscall.EIO)
	})
}

func TestABrokerStartsOnAFullDiskAndDeletingATopicMakesRoom(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		r.Reconfigure(func(s *config.Topic) { s.SegmentBytes = 1 << 20 })
		r.Fill(50)
		r.Stop()
		r.Disk.Fill(0)
		r.Start()
		Equal(t, "the previous epoch", r.Store.PreviousEpoch(), 7)
		r.Disk.Fill(0)
		Must(t, r.Store.Delete(Orders))
		time.Sleep(3 * sweepInterval)
		EqualList(t, "files", r.Names("/data"), lockFile, catalog.File)
	})
}
