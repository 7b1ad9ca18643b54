package store_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"

	"github.com/ottla-dev/ottla/internal/vfs"
)

func TestALogMadeWhileADirectoryIsUnavailableReplacesItsDuplicateThere(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		old := r.Create("young") // it is never synced, so no catalog lists it
		Equal(t, "its directory", old.Dir(), "/second")
		for range 2 {
			_, err := old.AppendGuarded(BatchOf(Now(), nil, "a=1"), log.VerificationGuard{}, 0)
			Must(t, err)
		}
		r.Kill()
		r.Disk.Degrade(vfs.Faults{Under: "/second", ErrorRate: 1})
		r.Start()
		_, err := r.Create("young").AppendGuarded(BatchOf(Now(), nil, "a=2"), log.VerificationGuard{}, 0)
		Must(t, err)

		for range 2 {
			r.Kill()
			r.Start()
			kept := r.Create("young")
			Equal(t, "the directory of the log that is kept", kept.Dir(), "/data")
			Equal(t, "its end", kept.Offsets().End, 1)
		}
	}, TwoDirs)
}

func TestWhatAFailedCreationLeftIsReplacedByTheLog(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		r.Fill(3)
		r.Stop()
		Must(t, r.Disk.Mount().MkdirAll("/second/"+Orders.String()))
		r.Start()
		Equal(t, "the log's end", r.Offsets().End, 3)
	}, TwoDirs)
}

func TestTwoLogsOfOnePartitionWithNothingToChooseByStopTheStart(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		r.Fill(3)
		r.Stop()
		fsys, copied := r.Disk.Mount(), "/second/"+Orders.String()
		Must(t, fsys.MkdirAll(copied))
		Must(t, vfs.Replace(fsys, copied+"/00000000000000000000.log", Placed(0, 0, "a=1")))
		if err := r.Open(); err == nil || errors.Is(err, log.ErrOffline) || !strings.Contains(err.Error(), "in both") {
			t.Errorf("the start gave %v", err)
		}
	}, TwoDirs)
}
