package store_test

import (
	"io/fs"
	"testing"

	. "github.com/ottla-dev/ottla/log/internal/logtest"

	"github.com/ottla-dev/ottla/internal/testkit"
)

func TestNoPowerCutBringsBackADirectoryThatWasPutAside(t *testing.T) {
	for seed := range uint64(20) {
		testkit.Bubble(t, func(t *testing.T) {
			r := NewRig(t, seed)
			r.Fill(1)
			r.Kill()
			r.Edit(OrdersDir+"/"+topicIDFile, CutTo(9))
			Must(t, r.Open())
			r.PowerCut()
			_, err := r.Disk.Mount().Stat(OrdersDir)
			WantError(t, err, fs.ErrNotExist)
		})
	}
}
