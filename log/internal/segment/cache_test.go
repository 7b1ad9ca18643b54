package segment

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/protocol/record"
)

// written returns n segments of one unsynced batch each, which share two descriptors.
func written(t *testing.T, disk *vfs.Mem, n int64) []*Segment {
	cache := NewCache(disk.Mount(), 2)
	var segments []*Segment
	for base := range n {
		var builder record.Builder
		builder.Add(1, nil, nil)
		b := builder.Build()
		b.SetBaseOffset(base)
		s, err := Create(cache, "/", base, LogSuffix)
		if err == nil {
			_, err = s.Append(b, 0, Freshness{})
		}
		if err != nil {
			t.Fatal(err)
		}
		segments = append(segments, s)
	}
	return segments
}

func rangeOf(t *testing.T, s *Segment) Range {
	t.Helper()
	r, err := s.Read(s.Base(), s.Base()+1, 1, AtLeastOneBatch)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestTheCacheKeepsToItsLimitHoweverManyRangesWait(t *testing.T) {
	disk := vfs.NewMem(1)
	segments := written(t, disk, 20)
	var ranges []Range
	for _, s := range segments {
		ranges = append(ranges, rangeOf(t, s))
	}
	for i, r := range ranges {
		b := make(record.Batch, r.Length)
		if err := r.ReadAt(b, r.Position); err != nil || b.BaseOffset() != int64(i) || disk.OpenFiles() != 2 {
			t.Fatalf("range %d has offset %d, with %d files open: %v", i, b.BaseOffset(), disk.OpenFiles(), err)
		}
		r.Release()
	}
	for _, want := range []int{2, 0} {
		segments[0].data.cache.CloseIdle()
		if open := disk.OpenFiles(); open != want {
			t.Fatalf("%d files are open, want %d", open, want)
		}
	}
}

// Otherwise a consumer that has paused would keep the space of a deleted topic.
func TestARangeOfARetiredSegmentIsReadableUntilItsFileIsIdle(t *testing.T) {
	disk := vfs.NewMem(1)
	s := written(t, disk, 1)[0]
	r := rangeOf(t, s)
	defer r.Release()
	s.Retire()
	data := make([]byte, r.Length)
	if err := r.ReadAt(data, r.Position); err != nil {
		t.Fatal(err)
	}
	s.data.cache.CloseIdle()
	s.data.cache.CloseIdle()
	if err := r.ReadAt(data, r.Position); !errors.Is(err, ErrRetired) || disk.OpenFiles() != 0 {
		t.Fatalf("got %v, with %d files open", err, disk.OpenFiles())
	}
}

func TestTheLastRangeClosesARetiredFile(t *testing.T) {
	disk := vfs.NewMem(1)
	s := written(t, disk, 1)[0]
	r := rangeOf(t, s)
	s.Retire()
	r.Release()
	if open := disk.OpenFiles(); open != 0 {
		t.Fatalf("%d files are open", open)
	}
}

func TestTheCacheGivesUpAFileWhenTheProcessHasNoDescriptorLeft(t *testing.T) {
	disk := vfs.NewMem(1)
	segments := written(t, disk, 5)
	disk.Inject(func(op vfs.Op, _ string) error {
		if op == vfs.OpOpen && disk.OpenFiles() > 0 {
			return syscall.EMFILE
		}
		return nil
	})
	for _, s := range segments {
		rangeOf(t, s).Release()
	}
}

func failSyncs(disk *vfs.Mem) {
	disk.Inject(func(op vfs.Op, _ string) error {
		if op == vfs.OpSync {
			return syscall.EIO
		}
		return nil
	})
}

func wantFailedSyncs(t *testing.T, s *Segment) {
	t.Helper()
	for range 2 {
		err := s.Sync()
		if _, failed := errors.AsType[*SyncError](err); !failed {
			t.Fatalf("the owner's sync gives %v", err)
		}
	}
}

func TestASyncThatFailsAtEvictionReachesTheFilesOwner(t *testing.T) {
	disk := vfs.NewMem(1)
	s := written(t, disk, 1)[0]
	failSyncs(disk)
	s.data.evict()
	disk.Inject(nil)
	wantFailedSyncs(t, s)
}

func TestAppendsToMoreFilesThanMayBeOpenDoNotWaitForTheDisk(t *testing.T) {
	disk := vfs.NewMem(1)
	disk.Inject(func(op vfs.Op, path string) error {
		if op == vfs.OpSync {
			t.Errorf("%s was synced", path)
		}
		return nil
	})
	written(t, disk, 20)
}

// closedAndNeverWritten returns a segment whose batch the kernel failed to write while nobody had
// the file open to hear of it.
func closedAndNeverWritten(t *testing.T, disk *vfs.Mem) *Segment {
	s := written(t, disk, 1)[0]
	other, err := disk.Mount().OpenFile(s.data.name(), os.O_RDWR)
	closed := s.data.closeWithoutSync()
	if err := errors.Join(err, disk.Mount().SyncDir("/")); err != nil || !closed {
		t.Fatal("cannot set the file up: ", err)
	}
	defer other.Close()
	failSyncs(disk)
	_ = other.Sync()
	disk.Inject(nil)
	return s
}

func TestASyncWritesAgainWhatWasClosedUnsynced(t *testing.T) {
	disk := vfs.NewMem(1)
	s := closedAndNeverWritten(t, disk)
	if err := s.Sync(); err != nil {
		t.Fatal(err)
	}
	disk.PowerCut()
	data, err := vfs.ReadFile(disk.Mount(), s.data.name())
	if err != nil || int64(len(data)) != s.Summary().Size || record.Batch(data).Verify() != nil {
		t.Fatalf("the disk holds %x: %v", data, err)
	}
}

func TestASyncFailsIfWhatWasClosedUnsyncedIsGone(t *testing.T) {
	disk := vfs.NewMem(1)
	s := closedAndNeverWritten(t, disk)
	if err := disk.Rot(s.data.name(), s.Summary().Size-1); err != nil {
		t.Fatal(err)
	}
	wantFailedSyncs(t, s)
}

func TestWhatWasCutIsNotWrittenAgain(t *testing.T) {
	s := closedAndNeverWritten(t, vfs.NewMem(1))
	s.TruncateInMemory(Empty(0))
	if err := s.TruncateFile(); err != nil {
		t.Fatal(err)
	}
}

func TestARetiredSegmentNeverOpensItsName(t *testing.T) {
	disk := vfs.NewMem(1)
	s := written(t, disk, 1)[0]
	s.data.evict()
	disk.Inject(func(vfs.Op, string) error {
		s.Retire() // while the open is under way
		return nil
	})
	if _, err := s.Read(0, 1, 1, AtLeastOneBatch); !errors.Is(err, ErrRetired) || disk.OpenFiles() != 0 {
		t.Fatalf("got %v, with %d files open", err, disk.OpenFiles())
	}
}
