package log_test

import (
	"math"
	"sync"
	"syscall"
	"testing"

	"github.com/ottla-dev/ottla/internal/vfs"
	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"
	"github.com/ottla-dev/ottla/log/store"
)

// A writeOutDisk lists the lengths of the pieces that are written out, and answers each with err.
type writeOutDisk struct {
	vfs.FS
	err error

	mu     sync.Mutex
	pieces []int64
}

type writeOutFile struct {
	vfs.File
	disk *writeOutDisk
}

func (d *writeOutDisk) OpenFile(name string, flag int) (vfs.File, error) {
	file, err := d.FS.OpenFile(name, flag)
	if err != nil {
		return nil, err
	}
	return writeOutFile{file, d}, nil
}

func (f writeOutFile) WriteOut(_, length int64) error {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	f.disk.pieces = append(f.disk.pieces, length)
	return f.disk.err
}

func onWriteOutDisk(t *testing.T, failure error) (*Log, *writeOutDisk) {
	disk, cfg := &writeOutDisk{FS: vfs.NewMem(1).Mount(), err: failure}, NewConfig(t, "ottla.durability=memory")
	dirs, err := store.OpenDirs(disk, cfg.LogDirs, 1)
	Must(t, err)
	logs, err := store.Open(dirs, store.Options{Config: cfg})
	Must(t, err)
	t.Cleanup(func() { _ = logs.Close(1) }) // it fails if the log is offline
	l, err := logs.Create(Orders, cfg.Topic(nil))
	Must(t, err)
	return l, disk
}

func TestALargeBacklogGoesToTheDiskInPiecesBeforeItsSync(t *testing.T) {
	const piece = 1 << 20
	l, disk := onWriteOutDisk(t, nil)
	appendValue(t, l, 2*piece)
	Must(t, l.Sync(math.MaxInt64))
	EqualList(t, "the pieces of a small backlog", disk.pieces)

	synced := l.Size()
	appendValue(t, l, 4*piece)
	Must(t, l.Sync(math.MaxInt64))
	EqualList(t, "the pieces", disk.pieces, piece, piece, piece, piece, l.Size()-synced-4*piece)
}

func TestAFailedWriteOutFailsTheNextSync(t *testing.T) {
	l, _ := onWriteOutDisk(t, syscall.EIO)
	appendValue(t, l, 100)
	Handle{Log: l}.WriteOut()
	WantError(t, l.Sync(math.MaxInt64), ErrOffline)
	Equal(t, "the synced end", l.Offsets().Synced, 0)
}
