package vfs

import (
	"bytes"
	"errors"
	"path/filepath"
	"testing"
)

func TestReplaceLeavesOldOrNewWhereverPowerFails(t *testing.T) {
	for seed := range uint64(200) {
		mem := NewMem(seed)
		check(t, Replace(mem.Mount(), "f", []byte("old")))
		remaining := seed % 7
		mem.Inject(func(Op, string) error {
			remaining--
			if remaining == 0 {
				mem.PowerCut()
			}
			return nil
		})
		replaced := Replace(mem.Mount(), "f", []byte("newer")) == nil
		mem.Inject(nil)
		mem.PowerCut()
		data, err := ReadFile(mem.Mount(), "f")
		if err != nil || string(data) != "newer" && (replaced || string(data) != "old") {
			t.Fatalf("seed %d: replaced %v, read %q, %v", seed, replaced, data, err)
		}
	}
}

func TestVersionedFilesRefuseANewerFormat(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys FS, dir string) {
		name := filepath.Join(dir, "f")
		check(t, WriteVersioned(fsys, name, 2, []byte("payload")))
		if version, payload, err := ReadVersioned(fsys, name, 3); version != 2 || string(payload) != "payload" {
			t.Errorf("read %d, %q, %v", version, payload, err)
		}
		if _, _, err := ReadVersioned(fsys, name, 1); !errors.Is(err, ErrNewer) {
			t.Errorf("an older reader got %v", err)
		}
	})
}

func TestVersionedFilesNoticeAnyDamage(t *testing.T) {
	fsys := NewMem(1).Mount()
	check(t, WriteVersioned(fsys, "f", 1, []byte("payload")))
	good, err := ReadFile(fsys, "f")
	check(t, err)
	for i := range good {
		flipped := bytes.Clone(good)
		flipped[i] ^= 0x10
		for _, data := range [][]byte{flipped, good[:i]} {
			check(t, Replace(fsys, "f", data))
			if _, _, err := ReadVersioned(fsys, "f", 1); !errors.Is(err, ErrDamaged) {
				t.Errorf("%x: %v", data, err)
			}
		}
	}
}

func FuzzReadVersioned(f *testing.F) {
	fsys := NewMem(1).Mount()
	if err := WriteVersioned(fsys, "f", 1, []byte("payload")); err != nil {
		f.Fatal(err)
	}
	good, _ := ReadFile(fsys, "f")
	f.Add(good)
	f.Fuzz(func(t *testing.T, data []byte) {
		check(t, Replace(fsys, "f", data))
		version, payload, err := ReadVersioned(fsys, "f", 1)
		if err != nil {
			return
		}
		check(t, WriteVersioned(fsys, "f", version, payload))
		if again, _ := ReadFile(fsys, "f"); !bytes.Equal(again, data) {
			t.Fatalf("accepted %x, which is written as %x", data, again)
		}
	})
}
