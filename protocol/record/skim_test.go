package record

import (
	"bytes"
	"testing"
	"time"
)

// skimmable has records of every form that a skimmer passes.
func skimmable() Batch {
	records := numbered(70) // so that some offsets take two bytes
	records[1].Key, records[2].Value, records[3].Key = nil, nil, []byte{}
	records[4].Headers = []RecordHeader{{[]byte("a"), nil}, {[]byte{}, bytes.Repeat([]byte("b"), 70)}}
	for i := 6; i < 69; i++ {
		records[i].Value = records[i].Value[:i%3]
	}
	return build(Builder{}, records)
}

// checkSkim demands that a cursor, under the rules, finds nothing wrong with what is skimmed.
func checkSkim(t *testing.T, b Batch, rules Rules) (passed int32) {
	earliest, latest := rules.window()
	skimmed, s := b.cursor(b[HeaderSize:]), newSkimmer(b, &rules, earliest, latest)
	got, want := s.skim(&skimmed), int64(NoTimestamp)
	c := b.cursor(b[HeaderSize:])
	for r := (Record{}); c.read < skimmed.read; want = max(want, r.Timestamp) {
		if !c.next(&r) || r.Offset-b.BaseOffset() != int64(c.read-1) || r.Timestamp < earliest || r.Timestamp > latest ||
			rules.RequireKeys && r.Key == nil || rules.MaxInflatedRecord > 0 && c.length > rules.MaxInflatedRecord ||
			b.IsLogAppendTime() {
			t.Fatalf("skimmed %d records, but %+v is not in order: %x", skimmed.read, r, b)
		}
	}
	if got != want || c.at != skimmed.at {
		t.Fatalf("skimmed to %d with timestamp %d, want %d and %d: %x", skimmed.at, got, c.at, want, b)
	}
	return skimmed.read
}

func TestASkimmerStopsAtTheFirstRecordThatBreaksARule(t *testing.T) {
	for want, tighten := range map[int32]func(*Rules){
		69: func(*Rules) {}, // the last is always left to the cursor
		1:  func(r *Rules) { r.RequireKeys = true },
		4:  func(r *Rules) { r.MaxInflatedRecord = 120 },
		0:  func(r *Rules) { r.Now, r.MaxBefore = r.Now.Add(time.Second), time.Millisecond },
		11: func(r *Rules) { r.MaxAfter = 10 * time.Millisecond },
	} {
		rules := lenient()
		tighten(&rules)
		if got := checkSkim(t, skimmable(), rules); got != want {
			t.Errorf("passed %d records, want %d, under %+v", got, want, rules)
		}
	}
}

func TestNoChangedByteMakesASkimmerPassWhatACursorRefuses(t *testing.T) {
	b := skimmable()
	for at, was := range b {
		for _, value := range []byte{0, 1, 2, 3, 0x7e, 0x7f, 0x80, 0xff, was + 1, was + 2, was - 2, was ^ 0x80} {
			b[at] = value
			checkSkim(t, b, lenient())
		}
		b[at] = was
	}
}

func FuzzSkim(f *testing.F) {
	f.Add([]byte(skimmable()), false)
	f.Fuzz(func(t *testing.T, data []byte, needsKeys bool) {
		if len(data) >= HeaderSize {
			rules := lenient()
			rules.RequireKeys = needsKeys
			checkSkim(t, data, rules)
		}
	})
}
