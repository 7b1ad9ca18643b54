package store_test

import (
	"strings"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/internal/vfs"
	. "github.com/ottla-dev/ottla/log/internal/logtest"
)

func copyIn(r *Rig, dir string, offset int64) {
	fsys := r.Disk.Mount()
	Must(r.T, fsys.MkdirAll(dir))
	Must(r.T, vfs.Replace(fsys, dir+"/00000000000000000000.log", Placed(offset, 0, "a=1")))
}

func TestADirectoryThatAppearsIsSetAsideOnceItsCopyHasEnded(t *testing.T) {
	for _, dir := range []string{"/data/restored-0", "/second/" + Orders.String()} {
		WithRig(t, func(t *testing.T, r *Rig) {
			r.Fill(3)
			time.Sleep(time.Minute)
			for offset := range int64(6) {
				copyIn(r, dir, offset)
				time.Sleep(5 * time.Second)
			}
			EqualList(t, "the strays during the copy", r.Store.Strays())

			time.Sleep(10 * time.Second)
			if strays := r.Store.Strays(); len(strays) != 1 || !strings.HasPrefix(strays[0], dir+".") {
				t.Errorf("the strays are %q", strays)
			}
			r.Restart()
			Equal(t, "the log's end", r.Offsets().End, 3)
		}, TwoDirs)
	}
}

func TestABackupOfAMissingLogWaitsForTheNextStart(t *testing.T) {
	WithRig(t, func(t *testing.T, r *Rig) {
		r.Fill(3)
		lost := r.Create("lost")
		Must(t, AppendTo(lost))
		r.Stop()
		fsys := r.Disk.Mount()
		Must(t, fsys.Rename("/data/lost-0", "/backup"))
		r.Start()
		Must(t, fsys.Rename("/backup", "/data/lost-0"))
		time.Sleep(time.Minute)
		r.Restart()
		Equal(t, "the log's end", r.Create("lost").Offsets().End, 1)
	})
}
