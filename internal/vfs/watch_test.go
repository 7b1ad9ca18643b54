package vfs

import (
	"errors"
	"os"
	"testing"
	"testing/synctest"

	"github.com/ottla-dev/ottla/internal/testkit"
)

func watchedFileOn(t *testing.T, mem *Mem) (*Watch, File) {
	w := NewWatch(mem.Mount())
	file, err := w.OpenFile("/file", os.O_RDWR|os.O_CREATE)
	if err != nil {
		t.Fatal(err)
	}
	return w, file
}

func TestAWatchKnowsTheAgeOfItsOldestOperation(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		mem, answer := NewMem(1), make(chan struct{})
		w, file := watchedFileOn(t, mem)
		mem.Inject(func(op Op, _ string) error {
			if op == OpSync {
				<-answer
			}
			return nil
		})
		// More operations hang than there are generations, and others come and go between them.
		for want := range 3 * generations {
			go func() { _ = file.Sync() }()
			if _, err := w.Stat("/file"); err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
			if got := w.Tick(); got != want {
				t.Fatalf("the age is %d, want %d", got, want)
			}
		}
		close(answer)
		synctest.Wait()
		if got := w.Tick(); got != 0 {
			t.Fatalf("the age is %d after the disk has answered", got)
		}
	})
}

func TestABusyDiskDoesNotLookOld(t *testing.T) {
	w := NewWatch(NewMem(1).Mount())
	previous := w.begin()
	for range 3 * generations {
		if age := w.Tick(); age > 0 {
			t.Fatalf("operations that each span one tick have the age %d", age)
		}
		next := w.begin()
		previous.End()
		previous = next
	}
}

func TestADetachedWatchOnlyClosesFiles(t *testing.T) {
	mem := NewMem(1)
	w, file := watchedFileOn(t, mem)
	w.Detach()
	_, errWrite := file.WriteAt([]byte("late"), 0)
	for _, err := range []error{errWrite, file.Sync(), file.Truncate(1), w.Remove("/file"), w.MkdirAll("/dir")} {
		if !errors.Is(err, ErrDetached) {
			t.Errorf("got %v", err)
		}
	}
	if err := file.Close(); err != nil || mem.OpenFiles() != 0 {
		t.Errorf("closing gave %v, and left %d files open", err, mem.OpenFiles())
	}
}
