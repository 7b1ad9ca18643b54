package vfs

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"slices"
	"syscall"
	"testing"
)

// writeA writes to the file "a", and leaves it open.
func writeA(t *testing.T, fsys FS, position int64, data []byte) File {
	t.Helper()
	file, err := fsys.OpenFile("a", os.O_RDWR|os.O_CREATE)
	check(t, err)
	_, err = file.WriteAt(data, position)
	check(t, err)
	return file
}

// outcomes gives every state in which power cuts leave a disk that prepare has set up.
func outcomes(t *testing.T, prepare func(*Mem, FS)) []string {
	t.Helper()
	seen := map[string]bool{}
	for seed := range uint64(300) {
		mem := NewMem(seed)
		prepare(mem, mem.Mount())
		mem.PowerCut()
		state := tree(t, mem.Mount(), "/")
		seen[state] = true
		mem.PowerCut()
		if tree(t, mem.Mount(), "/") != state {
			t.Fatalf("seed %d: a second power cut changed the disk", seed)
		}
	}
	return slices.Sorted(maps.Keys(seen))
}

func TestPowerCutKeepsOnlyWhatPOSIXGuarantees(t *testing.T) {
	x := []byte("x")
	for _, c := range []struct {
		name    string
		prepare func(*Mem, FS)
		want    []string
	}{
		{"file and name synced", func(_ *Mem, f FS) {
			check(t, writeA(t, f, 0, x).Sync(), f.SyncDir("/"))
		}, []string{"a=x"}},
		{"name not synced", func(_ *Mem, f FS) { check(t, writeA(t, f, 0, x).Sync()) }, []string{"", "a=x"}},
		{"data not synced", func(_ *Mem, f FS) {
			check(t, writeA(t, f, 0, x).Close(), f.SyncDir("/"))
		}, []string{"a=", "a=\x00", "a=x"}},
		{"parent not synced", func(_ *Mem, f FS) {
			check(t, f.MkdirAll("d"), Replace(f, "d/a", x))
		}, []string{"", "d(a=x)"}},
		{"removals in any order", func(_ *Mem, f FS) {
			check(t, Replace(f, "a", x), Replace(f, "b", x), f.Remove("a"), f.Remove("b"))
		}, []string{"", "a=x", "a=x b=x", "b=x"}},
		{"renames are atomic", func(_ *Mem, f FS) {
			check(t, Replace(f, "a", x), f.Rename("a", "b"), f.Rename("b", "c"))
		}, []string{"a=x", "b=x", "c=x"}},
		{"rename across directories", func(_ *Mem, f FS) {
			check(t, f.MkdirAll("d"), Replace(f, "a", x), f.Rename("a", "b"), f.Rename("b", "d/c"), f.SyncDir("d"))
		}, []string{"d(c=x)"}},
		{"truncation not synced", func(_ *Mem, f FS) {
			check(t, Replace(f, "a", []byte("xyz")), writeA(t, f, 0, nil).Truncate(1))
		}, []string{"a=x", "a=xyz"}},
		{"a kill syncs nothing", func(m *Mem, f FS) {
			check(t, writeA(t, f, 0, x).Sync())
			m.Kill()
		}, []string{"", "a=x"}},
		{"a failed sync is not made good by the next", func(m *Mem, f FS) {
			file := writeA(t, f, 0, x)
			m.Inject(func(Op, string) error { m.Inject(nil); return syscall.EIO })
			if err := file.Sync(); !errors.Is(err, syscall.EIO) {
				t.Fatalf("got %v", err)
			}
			check(t, file.Sync(), f.SyncDir("/"))
		}, []string{"a=\x00"}},
	} {
		if got := outcomes(t, c.prepare); !slices.Equal(got, c.want) {
			t.Errorf("%s: outcomes %q, want %q", c.name, got, c.want)
		}
	}
}

func TestPowerCutTearsUnsyncedBlocksButSparesSyncedBytes(t *testing.T) {
	synced, tail := bytes.Repeat([]byte("s"), 100), bytes.Repeat([]byte("u"), 3*blockSize)
	hole := false
	for _, state := range outcomes(t, func(_ *Mem, f FS) {
		check(t, Replace(f, "a", synced))
		writeA(t, f, 100, tail)
	}) {
		data := []byte(state)[len("a="):]
		if !bytes.HasPrefix(data, synced) {
			t.Fatal("synced bytes were lost")
		}
		hole = hole || bytes.Contains(data, []byte("\x00u"))
	}
	if !hole {
		t.Error("no block ever survived the loss of an earlier one")
	}
}

func TestKillEndsTheProcessButKeepsThePageCache(t *testing.T) {
	mem := NewMem(1)
	old := mem.Mount()
	file := writeA(t, old, 0, []byte("x"))
	lock, err := old.Lock("lock")
	check(t, err)
	if n := mem.OpenFiles(); n != 2 {
		t.Errorf("%d open files", n)
	}
	mem.Kill()
	_, err = mem.Mount().Lock("lock")
	check(t, err)
	for _, err := range []error{file.Truncate(0), old.RemoveAll("a"), lock.Close()} {
		if !errors.Is(err, ErrKilled) {
			t.Errorf("the dead process got %v", err)
		}
	}
	if got := tree(t, mem.Mount(), "/"); got != "a=x lock=" {
		t.Errorf("disk holds %q", got)
	}
}

func TestAFailedWriteStoresAPrefix(t *testing.T) {
	mem := NewMem(1)
	file := writeA(t, mem.Mount(), 0, nil)
	mem.Inject(func(op Op, path string) error {
		if op == OpWrite && path == "a" {
			return syscall.ENOSPC
		}
		return nil
	})
	n, err := file.WriteAt(make([]byte, 1000), 0)
	if size, _ := file.Size(); !errors.Is(err, syscall.ENOSPC) || n == 0 || n == 1000 || size != int64(n) {
		t.Fatalf("wrote %d, size %d, %v", n, size, err)
	}
}
