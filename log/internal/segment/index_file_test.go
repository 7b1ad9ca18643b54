package segment

import (
	"errors"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/ottla-dev/ottla/internal/vfs"
)

func TestPageSumsAreTheSameHoweverAnIndexGrew(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		x := indexFile{file: NewCache(vfs.NewMem(1).Mount(), 2).file("/index")}
		for _, entries := range rapid.SliceOfN(rapid.IntRange(0, 2*pageEntries), 1, 5).Draw(t, "entries") {
			data := slices.Repeat([]byte{byte(entries)}, entries*timeEntryBytes)
			if err := x.store(data); err != nil {
				t.Fatal(err)
			}
			x.extend(data, timeEntryBytes)
		}
		grown := x.pageSums
		if _, ok, err := x.load(timeEntryBytes); !ok || !slices.Equal(x.pageSums, grown) {
			t.Fatalf("it grew to %x, and loads as %x, %v", grown, x.pageSums, err)
		}
	})
}

func TestAbortsAreFoundOnEveryPageAndNoDamagedOneIs(t *testing.T) {
	const count = 3*pageEntries + 10
	s := written(t, vfs.NewMem(1), 1)[0]
	var all []Abort
	for i := range int64(count) {
		all = append(all, Abort{ProducerID: i, Last: 2 * i})
	}
	s.SetAborts(all)
	if err := s.writeAborts(2 * count); err != nil {
		t.Fatal(err)
	}
	from := func(offset int64) (found []Abort, err error) {
		err = s.Aborts(offset, func(a Abort) bool { found = append(found, a); return true })
		return found, err
	}
	for offset := range int64(2 * count) {
		if found, err := from(offset); err != nil || !slices.Equal(found, all[(offset+1)/2:]) {
			t.Fatalf("from %d there are %d, %v", offset, len(found), err)
		}
	}
	if err := s.aborts.file.writeAt([]byte{0xff}, (count-1)*abortBytes+2); err != nil {
		t.Fatal(err)
	}
	if found, err := from(0); !errors.Is(err, ErrAbortsLost) || !slices.Equal(found, all[:len(found)]) {
		t.Errorf("after damage there are %d, %v", len(found), err)
	}
}
