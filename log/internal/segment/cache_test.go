package segment

import (
	"errors"
	"syscall"
	"testing"

	"github.com/ottla-dev/ottla/log/vfs"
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
			err = s.Append(b, 0, 0)
		}
		if err != nil {
			t.Fatal(err)
		}
		segments = append(segments, s)
	}
	return segments
}

func TestTheCacheKeepsToItsLimitButSparesFilesInUse(t *testing.T) {
	disk := vfs.NewMem(1)
	segments := written(t, disk, 20)
	if open := disk.OpenFiles(); open != 2 {
		t.Fatalf("%d files are open after the writes", open)
	}
	var ranges []Range
	for _, s := range segments[:5] {
		r, err := s.Read(s.Base(), s.Base()+1, 1, true)
		if err != nil {
			t.Fatal(err)
		}
		ranges = append(ranges, r)
	}
	for _, r := range ranges {
		if _, err := r.File.ReadAt(make([]byte, r.Length), r.Position); err != nil {
			t.Fatal(err)
		}
		r.Release()
	}
	for _, want := range []int{5, 0} {
		segments[0].data.cache.CloseIdle()
		if open := disk.OpenFiles(); open != want {
			t.Fatalf("%d files are open, want %d", open, want)
		}
	}
}

func TestASyncThatFailsAtEvictionReachesTheFilesOwner(t *testing.T) {
	disk := vfs.NewMem(1)
	disk.Inject(func(op vfs.Op, _ string) error {
		if op == vfs.OpSync {
			return syscall.EIO
		}
		return nil
	})
	segments := written(t, disk, 3)
	disk.Inject(nil)
	for range 2 {
		err := errors.Join(segments[0].Sync(), segments[1].Sync())
		if _, failed := errors.AsType[*SyncError](err); !failed {
			t.Fatalf("the owners' syncs give %v", err)
		}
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
	if _, err := s.Read(0, 1, 1, true); !errors.Is(err, ErrRetired) || disk.OpenFiles() != 0 {
		t.Fatalf("got %v, with %d files open", err, disk.OpenFiles())
	}
}
