package log

import (
	"io/fs"
	"testing"

	"github.com/ottla-dev/ottla/internal/testkit"
)

func TestNoPowerCutBringsBackADirectoryThatWasPutAside(t *testing.T) {
	for seed := range uint64(20) {
		testkit.Bubble(t, func(t *testing.T) {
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
