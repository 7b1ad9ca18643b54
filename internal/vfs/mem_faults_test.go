package vfs

import (
	"errors"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/internal/testkit"
)

func TestAFilledDiskStoresWhatFitsUntilSomethingIsDeleted(t *testing.T) {
	disk := NewMem(1)
	fsys := disk.Mount()
	if err := Replace(fsys, "/old", make([]byte, 100)); err != nil {
		t.Fatal(err)
	}
	disk.Fill(10)
	file, err := fsys.OpenFile("/new", os.O_RDWR|os.O_CREATE)
	if err != nil {
		t.Fatal(err)
	}
	if n, err := file.WriteAt(make([]byte, 50), 0); n != 10 || !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("the write gave %d, %v", n, err)
	}
	if err := fsys.Remove("/old"); err != nil {
		t.Fatal(err)
	}
	if _, usable, err := fsys.Usage("/"); usable != 100 || err != nil {
		t.Fatalf("%d bytes are usable, or %v", usable, err)
	}
	disk.Fill(-1)
	if _, err := file.WriteAt(make([]byte, 500), 0); err != nil {
		t.Fatal(err)
	}
}

func TestADegradedDiskIsSlowAndFailsOnlyWhereItIsTold(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		disk, start := NewMem(1), time.Now()
		disk.Degrade(Faults{Under: "/bad", Ops: []Op{OpSync}, ErrorRate: 1, MaxDelay: time.Second})
		if err := Replace(disk.Mount(), "/good", nil); err != nil || time.Since(start) != 0 {
			t.Fatalf("a healthy path took %v and gave %v", time.Since(start), err)
		}
		if err := Replace(disk.Mount(), "/bad", nil); !errors.Is(err, syscall.EIO) || time.Since(start) == 0 {
			t.Fatalf("a failing path took %v and gave %v", time.Since(start), err)
		}
	})
}

func TestRotOutlastsAPowerCut(t *testing.T) {
	disk := NewMem(1)
	if err := errors.Join(WriteVersioned(disk.Mount(), "/file", 1, []byte("payload")), disk.Rot("/file", 8)); err != nil {
		t.Fatal(err)
	}
	disk.PowerCut()
	if _, _, err := ReadVersioned(disk.Mount(), "/file", 1); !errors.Is(err, ErrDamaged) {
		t.Fatalf("reading gave %v", err)
	}
}
