package log

import (
	"io/fs"
	"testing"
	"testing/synctest"
)

func TestNoPowerCutBringsBackADirectoryThatWasPutAside(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, seed)
			r.fill(1)
			r.kill()
			r.edit(ordersDir+"/"+topicIDFile, cutTo(9))
			must(t, r.open())
			r.powerCut()
			_, err := r.disk.Mount().Stat(ordersDir)
			wantError(t, err, fs.ErrNotExist)
		})
	}
}
