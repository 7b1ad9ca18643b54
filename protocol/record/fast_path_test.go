package record

import (
	"bytes"
	"testing"
	"time"
)

// fastPathBatch has records of every form that the fast path accepts.
func fastPathBatch() Batch {
	records := numbered(70) // so that some offsets take two bytes
	records[1].Key, records[2].Value, records[3].Key = nil, nil, []byte{}
	records[4].Headers = []RecordHeader{{[]byte("a"), nil}, {[]byte{}, bytes.Repeat([]byte("b"), 70)}}
	for i := 6; i < 69; i++ {
		records[i].Value = records[i].Value[:i%3]
	}
	return build(Builder{}, records)
}

// checkFastPath requires that a cursor finds nothing wrong with the records that the fast path skips.
func checkFastPath(t *testing.T, b Batch, rules Rules) (passed int32) {
	earliest, latest := rules.timestampRange()
	skipped, s := b.cursor(b[HeaderSize:]), newFastPath(b, &rules, earliest, latest)
	got, want := s.skipValid(&skipped), int64(NoTimestamp)
	c := b.cursor(b[HeaderSize:])
	for r := (Record{}); c.read < skipped.read; want = max(want, r.Timestamp) {
		if !c.next(&r) || r.Offset-b.BaseOffset() != int64(c.read-1) || r.Timestamp < earliest || r.Timestamp > latest ||
			rules.RequireKeys && r.Key == nil || rules.MaxInflatedRecord > 0 && c.length > rules.MaxInflatedRecord ||
			b.IsLogAppendTime() {
			t.Fatalf("skipped %d records, but %+v is not in order: %x", skipped.read, r, b)
		}
	}
	if got != want || c.at != skipped.at {
		t.Fatalf("skipped to %d with timestamp %d, want %d and %d: %x", skipped.at, got, c.at, want, b)
	}
	return skipped.read
}

func TestTheFastPathStopsAtTheFirstRecordThatBreaksARule(t *testing.T) {
	for want, tighten := range map[int32]func(*Rules){
		69: func(*Rules) {}, // the last is always left to the cursor
		1:  func(r *Rules) { r.RequireKeys = true },
		4:  func(r *Rules) { r.MaxInflatedRecord = 120 },
		0:  func(r *Rules) { r.Now, r.MaxBefore = r.Now.Add(time.Second), time.Millisecond },
		11: func(r *Rules) { r.MaxAfter = 10 * time.Millisecond },
	} {
		rules := permissiveRules()
		tighten(&rules)
		if got := checkFastPath(t, fastPathBatch(), rules); got != want {
			t.Errorf("passed %d records, want %d, under %+v", got, want, rules)
		}
	}
}

func TestNoChangedByteMakesTheFastPathPassWhatACursorRefuses(t *testing.T) {
	b := fastPathBatch()
	for at, was := range b {
		for _, value := range []byte{0, 1, 2, 3, 0x7e, 0x7f, 0x80, 0xff, was + 1, was + 2, was - 2, was ^ 0x80} {
			b[at] = value
			checkFastPath(t, b, permissiveRules())
		}
		b[at] = was
	}
}

func FuzzFastPath(f *testing.F) {
	f.Add([]byte(fastPathBatch()), false)
	f.Fuzz(func(t *testing.T, data []byte, needsKeys bool) {
		if len(data) >= HeaderSize {
			rules := permissiveRules()
			rules.RequireKeys = needsKeys
			checkFastPath(t, data, rules)
		}
	})
}
