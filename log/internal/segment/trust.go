package segment

// trustedSpans bounds what a segment remembers. The writer needs two, and each reader that is far
// behind one. Forgetting a span only has its batches verified again.
const trustedSpans = 6

// A Freshness says which bytes may be served unverified: those that were written or verified less
// than MaxAge ago. Older ones may have left the page cache, and come from the disk. Both fields are
// in milliseconds.
type Freshness struct{ Now, MaxAge int64 }

// A trustedSpan is whole batches, none of which was written or verified before since.
type trustedSpan struct {
	span
	since int64
}

// lasts is also false after the clock was set back.
func (t trustedSpan) lasts(f Freshness) bool { return t.since <= f.Now && f.Now-t.since < f.MaxAge }

// trust is the parts of a data file that are known to be sound. A truncation need not change it:
// whatever takes the place of trusted bytes is newer than they were.
type trust [trustedSpans]trustedSpan

// add lets a span grow for half of its life, so that nothing is trusted for less than the other half.
func (t *trust) add(batches span, f Freshness) {
	young := Freshness{Now: f.Now, MaxAge: f.MaxAge / 2}
	oldest := &t[0]
	for i := range t {
		known := &t[i]
		if known.from <= batches.from && batches.from <= known.to && known.lasts(young) {
			known.to = max(known.to, batches.to)
			return
		}
		if known.since < oldest.since || known.since > f.Now {
			oldest = known
		}
	}
	*oldest = trustedSpan{batches, f.Now}
}

// reach returns where the trusted bytes end that begin at a position.
func (t *trust) reach(position int64, f Freshness) int64 {
	for before := int64(-1); position > before; {
		before = position
		for _, known := range t {
			if known.from <= position && position < known.to && known.lasts(f) {
				position = known.to
			}
		}
	}
	return position
}
