package log

import (
	"errors"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/internal/vfs"
)

func TestALogMadeWhileADirectoryIsOutOfReachReplacesItsNamesakeThere(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		old := r.create("young") // and never synced, so that no catalog lists it
		equal(t, "its directory", old.Dir(), "/second")
		for range 2 {
			_, err := old.Append(batchOf(nowMillis(), nil, "a=1"), 0)
			must(t, err)
		}
		r.kill()
		r.disk.Degrade(vfs.Faults{Under: "/second", ErrorRate: 1})
		r.start()
		_, err := r.create("young").Append(batchOf(nowMillis(), nil, "a=2"), 0)
		must(t, err)

		for range 2 {
			r.kill()
			r.start()
			kept := r.create("young")
			equal(t, "the directory of the log that is kept", kept.Dir(), "/data")
			equal(t, "its end", kept.Offsets().End, 1)
		}
	}, twoDirs)
}

func TestWhatAFailedCreationLeftGivesWayToTheLog(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.fill(3)
		r.stop()
		must(t, r.disk.Mount().MkdirAll("/second/"+orders.String()))
		r.start()
		equal(t, "the log's end", r.Offsets().End, 3)
	}, twoDirs)
}

func TestTwoLogsOfOnePartitionWithNothingToChooseByStopTheStart(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.fill(3)
		r.stop()
		fsys, copied := r.disk.Mount(), "/second/"+orders.String()
		must(t, fsys.MkdirAll(copied))
		must(t, vfs.Replace(fsys, copied+"/00000000000000000000.log", placed(0, 0, "a=1")))
		if err := r.open(); err == nil || errors.Is(err, ErrOffline) || !strings.Contains(err.Error(), "in both") {
			t.Errorf("the start gave %v", err)
		}
	}, twoDirs)
}
