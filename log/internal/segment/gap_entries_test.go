package segment

import (
	"testing"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/protocol/record"
)

func TestAScrubAddsGapEntriesOnlyOnceAndOnlyToAnIntactSegmentWithGaps(t *testing.T) {
	for name, c := range map[string]struct {
		offsets []int64
		damaged bool
		entries int64
	}{
		"no gap":           {offsets: []int64{0, 1, 2}},
		"a gap":            {offsets: []int64{0, 1, 5, 6}, entries: 2},
		"a gap before all": {offsets: []int64{3, 4}, entries: 1},
		"damage":           {offsets: []int64{0, 1, 5, 6}, damaged: true},
	} {
		must := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
		}
		s, err := Create(NewCache(vfs.NewMem(1).Mount(), 4), "/", 0, LogSuffix)
		must(err)
		for _, offset := range c.offsets { // with no entries, as the first release wrote small segments
			var builder record.Builder
			builder.Add(1, nil, nil)
			b := builder.Build()
			b.SetBaseOffset(offset)
			b.SetLeaderEpoch(0)
			must(s.data.writeAt(b, s.summary.Size))
			s.summary.add(b)
		}
		if c.damaged {
			must(s.data.writeAt([]byte{0xff}, s.summary.Size-1))
		}
		for _, rebuilds := range []bool{c.entries > 0, false} {
			want, err := s.StoreIndexes(s.PrepareCheckpoint())
			must(err)
			found, err := s.Scrub(want, func(int64) int32 { return -1 }, func(int) error { return nil })
			must(err)
			if entries := s.offsets.bytes() / offsetEntryBytes; entries != c.entries || s.Stale() != rebuilds || (len(found) > 0) != c.damaged {
				t.Errorf("%s: there are %d entries, stale is %v, and the damage is %v", name, entries, s.Stale(), found)
			}
		}
	}
}
