package journal

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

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
		FS: disk.Mount(), Dir: "/", Bytes: fileCount * 4 * vfs.BlockSize,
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

func wantLeft(t *testing.T, disk *vfs.Mem, want string, wantDamaged bool) {
	t.Helper()
	j, damaged, err := open(disk)
	must(t, err)
	var found []byte
	for trace, i := j.Trace(1), 0; i < len(trace.Writes); {
		data, n, err := trace.Read(trace.Writes[i:])
		must(t, err)
		found, i = append(found, data...), i+n
	}
	if got := fmt.Sprintf("%d", found); got != want || damaged != wantDamaged {
		t.Fatalf("found %s, and damaged is %t; want %s and %t", got, damaged, want, wantDamaged)
	}
}

func TestAReusedFileShowsNothingOfItsLastLap(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		disk := vfs.NewMem(1)
		write(t, disk, 1, 22)
		disk.PowerCut()
		wantLeft(t, disk, "[17 18 19 20 21 22]", false)
		write(t, disk, 23, 23)
		disk.PowerCut()
		wantLeft(t, disk, "[17 18 19 20 21 22 23]", false)
	})
}

func TestOnlyTheLastGroupMayBeTorn(t *testing.T) {
	for _, c := range []struct {
		file, block int64
		want        string
		damaged     bool
	}{
		{0, 0, "[2 3 4 5 6]", true},
		{0, 1, "[1 3 4 5 6]", true},
		{0, 3, "[1 2 3 5 6]", true},
		{1, 0, "[1 2 3 4 6]", true},
		{1, 1, "[1 2 3 4 5]", false},
	} {
		testkit.Bubble(t, func(t *testing.T) {
			disk := vfs.NewMem(1)
			write(t, disk, 1, 6)
			must(t, disk.Rot(fmt.Sprint("/", FilePrefix, c.file), c.block*vfs.BlockSize+headerBytes))
			wantLeft(t, disk, c.want, c.damaged)
		})
	}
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
	g.add(Entry{Token: 1, Kind: Mark, End: 1}, vfs.BlockSize)
	f.Add(bytes.Clone(g.seal(1, 0)[:len(g.data)]), g.data[headerBytes:])
	f.Fuzz(func(t *testing.T, file, entries []byte) {
		sound := &group{data: vfs.AlignedBuffer(wholeBlocks(headerBytes + len(entries)))[:headerBytes]}
		sound.data = append(sound.data, entries...)
		disk := vfs.NewMem(1)
		must(t, vfs.Replace(disk.Mount(), firstFile, file))
		must(t, vfs.Replace(disk.Mount(), "/"+FilePrefix+"1", sound.seal(2, 1)))
		j, _, err := open(disk)
		if errors.Is(err, vfs.ErrNewer) {
			return
		}
		must(t, err)
		for _, trace := range j.traces.byToken {
			for i := range trace.Writes {
				_, _, err := trace.Read(trace.Writes[i:])
				must(t, err)
			}
		}
	})
}
