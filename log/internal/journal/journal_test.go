package journal

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
)

const firstFile = "/" + FilePrefix + "0"

type deaf struct{}

func (deaf) Synced(Token, int64) {}
func (deaf) Failed(Token, int64) {}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open returns a journal whose files have four blocks.
func open(disk *vfs.Mem) (*Journal, bool, error) {
	return Open(Options{
		FS: disk.Mount(), Dir: "/", Bytes: minFiles * 4 * vfs.BlockSize,
		HasRoom: func(int64) bool { return true }, OnFilled: func() {}, OnError: func(error) {},
	})
}

// write syncs a group for each of the offsets from first to last, and releases files when they are due.
func write(t *testing.T, disk *vfs.Mem, first, last int64) {
	j, _, err := open(disk)
	must(t, err)
	go j.Serve()
	defer j.Stop()
	for end := first; end <= last; end++ {
		if !j.Append(Entry{Token: 1, Kind: Batches, End: end, Position: end, Data: []byte{byte(end)}}, 0, deaf{}) {
			t.Fatalf("entry %d was refused", end)
		}
		synctest.Wait()
		must(t, j.Release(j.Due()))
	}
}

type state bool

const intactState, damagedState state = false, true

func wantLeft(t *testing.T, disk *vfs.Mem, want string, wantState state) {
	t.Helper()
	j, damaged, err := open(disk)
	must(t, err)
	var found []byte
	for trace, i := j.EntriesFor(1), 0; i < len(trace.Writes); {
		data, n, err := trace.Read(trace.Writes[i:])
		must(t, err)
		found, i = append(found, data...), i+n
	}
	if got := fmt.Sprintf("%d", found); got != want || state(damaged) != wantState {
		t.Fatalf("found %s, and damaged is %t; want %s and %t", got, damaged, want, wantState)
	}
}

func TestAReusedFileShowsNothingOfItsLastLap(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		disk := vfs.NewMem(1)
		write(t, disk, 1, 38)
		disk.PowerCut()
		wantLeft(t, disk, "[33 34 35 36 37 38]", intactState)
		write(t, disk, 39, 39)
		disk.PowerCut()
		wantLeft(t, disk, "[33 34 35 36 37 38 39]", intactState)
	})
}

func TestOnlyTheLastGroupMayBeTorn(t *testing.T) {
	for _, c := range []struct {
		file, block int64
		want        string
		state       state
	}{
		{0, 0, "[2 3 4 5 6]", damagedState},
		{0, 1, "[1 3 4 5 6]", damagedState},
		{0, 3, "[1 2 3 5 6]", damagedState},
		{1, 0, "[1 2 3 4 6]", damagedState},
		{1, 1, "[1 2 3 4 5]", intactState},
	} {
		testkit.Bubble(t, func(t *testing.T) {
			disk := vfs.NewMem(1)
			write(t, disk, 1, 6)
			must(t, disk.Rot(fmt.Sprint("/", FilePrefix, c.file), c.block*vfs.BlockSize+headerBytes))
			wantLeft(t, disk, c.want, c.state)
		})
	}
}

func TestFilledFilesAreDueOnceTheJournalIsIdleOrTheyAreOld(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		disk := vfs.NewMem(1)
		write(t, disk, 1, 6)
		j, _, err := open(disk)
		must(t, err)
		wantDue := func(when, want string) {
			t.Helper()
			if got := fmt.Sprint(j.Due()); got != want {
				t.Errorf("%s the files %s are due, want %s", when, got, want)
			}
		}
		go j.Serve()
		defer j.Stop()
		wantDue("at first", "[]")
		j.Tick()
		wantDue("after a second without writes", "[0 1]")
		j.Append(Entry{Token: 1, Kind: Batches, End: 7}, 0, deaf{})
		synctest.Wait()
		j.Tick()
		wantDue("after a write", "[]")
		time.Sleep(dueAge)
		wantDue("much later", "[0 1]")
	})
}

func TestAJournalOfALaterReleaseIsRefused(t *testing.T) {
	disk, blocks := vfs.NewMem(1), newGroup().seal(1, 0)
	blocks[5]++
	must(t, vfs.Replace(disk.Mount(), firstFile, blocks))
	if _, _, err := open(disk); !errors.Is(err, vfs.ErrNewer) {
		t.Fatalf("got %v", err)
	}
}

func FuzzOpen(f *testing.F) {
	g := newGroup()
	g.add(Entry{Token: 1, Kind: Batches, End: 2, Data: []byte("records")}, vfs.BlockSize)
	g.add(Entry{Token: 1, Kind: SyncNote, End: 1}, vfs.BlockSize)
	f.Add(bytes.Clone(g.seal(1, 0)), g.data[headerBytes:])
	f.Fuzz(func(t *testing.T, file, entries []byte) {
		valid := &group{data: vfs.AlignedBuffer(wholeBlocks(headerBytes + len(entries)))[:headerBytes]}
		valid.data = append(valid.data, entries...)
		disk := vfs.NewMem(1)
		must(t, vfs.Replace(disk.Mount(), firstFile, file))
		must(t, vfs.Replace(disk.Mount(), "/"+FilePrefix+"1", valid.seal(2, 1)))
		j, _, err := open(disk)
		if errors.Is(err, vfs.ErrNewer) {
			return
		}
		must(t, err)
		for _, trace := range j.loaded.byToken {
			for i := range trace.Writes {
				_, _, err := trace.Read(trace.Writes[i:])
				must(t, err)
			}
		}
	})
}
