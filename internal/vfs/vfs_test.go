package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func onBoth(t *testing.T, test func(t *testing.T, fsys FS, dir string)) {
	t.Run("real", func(t *testing.T) { test(t, OS(), t.TempDir()) })
	t.Run("memory", func(t *testing.T) { test(t, NewMem(1).Mount(), "/") })
}

// tree describes everything under dir.
func tree(t *testing.T, fsys FS, dir string) string {
	t.Helper()
	entries, err := fsys.ReadDir(dir)
	check(t, err)
	var parts []string
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		if e.IsDir() {
			parts = append(parts, e.Name()+"("+tree(t, fsys, path)+")")
			continue
		}
		data, err := ReadFile(fsys, path)
		check(t, err)
		parts = append(parts, e.Name()+"="+string(data))
	}
	return strings.Join(parts, " ")
}

// A randomUser does seeded operations, and says how each ended.
type randomUser struct {
	random *rand.Rand
	fsys   FS
	dir    string
	file   File
}

func (u *randomUser) path() string {
	names := []string{"a", "b", "c", "a/a", "a/b", "b/a", "a/a/a"}
	return filepath.Join(u.dir, names[u.random.IntN(len(names))])
}

func (u *randomUser) step() (what string, err error) {
	path, position := u.path(), u.random.Int64N(20)
	switch op := u.random.IntN(12); {
	case op == 0:
		return "mkdir", u.fsys.MkdirAll(path)
	case op == 1:
		return "remove", u.fsys.Remove(path)
	case op == 2:
		return "remove all", u.fsys.RemoveAll(path)
	case op == 3:
		return "rename", u.fsys.Rename(path, u.path())
	case op == 4:
		info, err := u.fsys.Stat(path)
		if err != nil || info.IsDir() {
			return "stat", err
		}
		return fmt.Sprint("stat ", info.Name(), info.Size()), nil
	case op < 7 || u.file == nil:
		flags := []int{os.O_WRONLY, os.O_RDWR | os.O_CREATE, os.O_RDWR | os.O_CREATE | os.O_EXCL, os.O_RDWR | os.O_TRUNC}
		file, err := u.fsys.OpenFile(path, flags[u.random.IntN(len(flags))])
		if err == nil {
			u.close()
			u.file = file
		}
		return "open", err
	case op == 7:
		return "truncate", u.file.Truncate(position)
	case op == 8:
		p := make([]byte, 8)
		n, err := u.file.ReadAt(p, position)
		return fmt.Sprintf("read %q", p[:n]), err
	case op == 9:
		size, err := u.file.Size()
		return fmt.Sprint("size ", size), err
	}
	_, err = u.file.WriteAt(fmt.Append(nil, u.random.IntN(1000)), position)
	return "write", err
}

func (u *randomUser) close() {
	if u.file != nil {
		u.file.Close()
	}
}

func TestMemoryBehavesAsTheRealFileSystem(t *testing.T) {
	for seed := range uint64(10) {
		disk := randomUser{random: rand.New(rand.NewPCG(seed, 0)), fsys: OS(), dir: t.TempDir()}
		memory := randomUser{random: rand.New(rand.NewPCG(seed, 0)), fsys: NewMem(seed).Mount(), dir: "/"}
		for step := range 300 {
			want, wantErr := disk.step()
			got, err := memory.step()
			same := got == want && (err == nil) == (wantErr == nil)
			for _, kind := range []error{fs.ErrNotExist, io.EOF} {
				// Systems differ on which of a rename's two paths they fault first.
				same = same && (errors.Is(err, kind) == errors.Is(wantErr, kind) || got == "rename")
			}
			if !same {
				t.Fatalf("seed %d step %d: %s, %v; on disk %s, %v", seed, step, got, err, want, wantErr)
			}
			if got, want := tree(t, memory.fsys, "/"), tree(t, disk.fsys, disk.dir); got != want {
				t.Fatalf("seed %d step %d: %q; on disk %q", seed, step, got, want)
			}
		}
		disk.close()
	}
}

func TestLockExcludesUntilClosed(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys FS, dir string) {
		name := filepath.Join(dir, ".lock")
		for range 2 {
			lock, err := fsys.Lock(name)
			check(t, err)
			for range 2 { // a failed attempt must not release the lock
				if _, err := fsys.Lock(name); !errors.Is(err, ErrLocked) {
					t.Fatalf("second lock: %v", err)
				}
			}
			check(t, lock.Close())
		}
	})
}

func TestLockRespectsKafkasLock(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), ".lock"))
	check(t, err)
	defer file.Close()
	check(t, unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))
	if _, err := OS().Lock(file.Name()); !errors.Is(err, ErrLocked) {
		t.Fatalf("got %v", err)
	}
}

func TestRealFilesCanBeSentBySendfile(t *testing.T) {
	file, err := OS().OpenFile(filepath.Join(t.TempDir(), "f"), os.O_RDWR|os.O_CREATE)
	check(t, err)
	defer file.Close()
	if _, ok := file.(syscall.Conn); !ok {
		t.Fatalf("%T hides its descriptor", file)
	}
}

func TestUsageCountsWhatIsStored(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys FS, dir string) {
		check(t, Replace(fsys, filepath.Join(dir, "f"), make([]byte, 10000)))
		if total, usable, err := fsys.Usage(dir); err != nil || usable <= 0 || total-usable < 10000 {
			t.Fatalf("%d of %d usable, %v", usable, total, err)
		}
	})
}
