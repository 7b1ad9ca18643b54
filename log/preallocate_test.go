package log_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/ottla-dev/ottla/internal/vfs"
	. "github.com/ottla-dev/ottla/log"
	. "github.com/ottla-dev/ottla/log/internal/logtest"
	"github.com/ottla-dev/ottla/log/store"
)

// A reservingDisk keeps count of the space that the first data file has set aside, as ext4 would.
type reservingDisk struct {
	vfs.FS

	mu       sync.Mutex
	end      int64 // up to which the file has space
	requests int
}

type reservingFile struct {
	vfs.File
	disk *reservingDisk
}

func (d *reservingDisk) OpenFile(name string, flag int) (vfs.File, error) {
	file, err := d.FS.OpenFile(name, flag)
	if err != nil || name != DataFile(0) {
		return file, err
	}
	return reservingFile{file, d}, nil
}

func (f reservingFile) Reserve(position, length int64) {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	f.disk.end = max(f.disk.end, position+length)
	f.disk.requests++
}

func (f reservingFile) Truncate(size int64) error {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	f.disk.end = min(f.disk.end, size)
	return f.File.Truncate(size)
}

func onReservingDisk(t *testing.T) (*Log, *reservingDisk) {
	disk, cfg := &reservingDisk{FS: vfs.NewMem(1).Mount()}, NewConfig(t)
	dirs, err := store.OpenDirs(disk, cfg.LogDirs, 1)
	Must(t, err)
	logs, err := store.Open(dirs, store.Options{Config: cfg})
	Must(t, err)
	t.Cleanup(func() { Must(t, logs.Close(1)) })
	l, err := logs.Create(Orders, cfg.Topic(nil))
	Must(t, err)
	return l, disk
}

func appendValue(t *testing.T, l *Log, bytes int) {
	_, err := l.AppendGuarded(BatchOf(Now(), nil, "k="+strings.Repeat("v", bytes)), VerificationGuard{}, 0)
	Must(t, err)
}

func TestLargeAppendsGoIntoReservedSpaceWhichARollGivesBack(t *testing.T) {
	const fromSize, atMost, appends = 1 << 20, 8 << 20, 450
	l, disk := onReservingDisk(t)
	for range appends {
		before := l.Size()
		appendValue(t, l, 100_000)
		spare := disk.end - l.Size()
		if before < fromSize {
			Equal(t, "the space reserved for a small segment", disk.end, 0)
		} else if spare < 0 || spare > min(l.Size()/4, atMost) {
			t.Fatalf("a segment of %d bytes has %d to spare", l.Size(), spare)
		}
	}
	Equal(t, "that one request serves many appends", disk.requests < appends/20, true)
	Equal(t, "that there is space to give back", disk.end > l.Size(), true)
	Must(t, RollIfAt(l, l.Offsets().End))
	Equal(t, "the space of the rolled segment", disk.end, l.Size())
}

func TestSmallAppendsReserveNothing(t *testing.T) {
	l, disk := onReservingDisk(t)
	for l.Size() < 2<<20 {
		appendValue(t, l, 3000)
	}
	Equal(t, "requests for space", disk.requests, 0)
}

func TestReservedSpaceIsNotPartOfTheFile(t *testing.T) {
	l := onDisk(t)
	for range 20 {
		appendValue(t, l, 100_000)
	}
	info, err := vfs.OS().Stat(strings.Replace(DataFile(0), "/data", l.Dir(), 1))
	Must(t, err)
	Equal(t, "the file's size", info.Size(), l.Size())
}
