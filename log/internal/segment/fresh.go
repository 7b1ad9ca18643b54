package segment

// maxFreshSpans is how many fresh spans a segment remembers. The writer needs two, and each reader that is
// far behind needs one. If a span is forgotten, its batches are only verified again.
const maxFreshSpans = 6

// A Freshness says which bytes may be served unverified: those that were written or verified less
// than MaxAge ago. Older ones may have left the page cache, and come from the disk. Both fields are
// in milliseconds.
type Freshness struct{ Now, MaxAge int64 }

// A freshSpan is whole batches that were all written or verified at or after since.
type freshSpan struct {
	span
	since int64
}

// isFresh reports whether the span may be served unverified. It is false after the clock was set back.
func (t freshSpan) isFresh(f Freshness) bool { return t.since <= f.Now && f.Now-t.since < f.MaxAge }

// freshSpans are the parts of a data file that were written or verified recently. A truncation need not
// update them, because whatever replaces those bytes is written later still.
type freshSpans [maxFreshSpans]freshSpan

// add records batches as fresh. It extends an existing span only in the first half of that span's life, so
// that every batch stays fresh for at least half of MaxAge. Otherwise it replaces the oldest span.
func (t *freshSpans) add(batches span, f Freshness) {
	young := Freshness{Now: f.Now, MaxAge: f.MaxAge / 2}
	oldest := &t[0]
	for i := range t {
		known := &t[i]
		if known.from <= batches.from && batches.from <= known.to && known.isFresh(young) {
			known.to = max(known.to, batches.to)
			return
		}
		if known.since < oldest.since || known.since > f.Now {
			oldest = known
		}
	}
	*oldest = freshSpan{batches, f.Now}
}

// endFrom returns the end of the fresh bytes that begin at a position, or that position if there are none.
func (t *freshSpans) endFrom(position int64, f Freshness) int64 {
	for before := int64(-1); position > before; {
		before = position
		for _, known := range t {
			if known.from <= position && position < known.to && known.isFresh(f) {
				position = known.to
			}
		}
	}
	return position
}
