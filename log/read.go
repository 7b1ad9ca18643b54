package log

import (
	"errors"
	"slices"

	"github.com/ottla-dev/ottla/log/internal/segment"
)

// A Range is bytes of a segment file, and must be released. See [Log.Read].
type Range = segment.Range

// A SizeRule says what a read does if its first batch is larger than its maxBytes.
type SizeRule = segment.SizeRule

// The rules of [Log.Read].
const (
	WithinMaxBytes  = segment.WithinMaxBytes
	AtLeastOneBatch = segment.AtLeastOneBatch
)

// A TimestampAndOffset is the Offset, Timestamp and LeaderEpoch of a record that was looked up by time.
type TimestampAndOffset = segment.TimestampAndOffset

// A readView is the log's state at one moment, so that a read can do its I/O without a lock.
//
// Nothing keeps the log from changing meanwhile. So after its I/O the reader must call invalidated or
// invalidatedOrSwapped, and start again with a new view if that returns true.
type readView struct {
	segments           []*segment.Segment
	start, limit, end  int64
	epochs             epochTable
	abortsEnd          int64  // see endedTransactions
	truncations, swaps uint64 // see segmentList
}

func (l *Log) readView(limit Limit) (readView, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.readViewLocked(limit), l.status.err
}

func (l *Log) readViewLocked(limit Limit) readView {
	return readView{
		segments: l.segments.all, start: l.offsets.start, limit: l.limitLocked(limit), end: l.offsets.end,
		epochs: l.epochs, abortsEnd: l.transactions.abortsEnd, truncations: l.segments.truncations, swaps: l.segments.swaps,
	}
}

func (v readView) lacks(s *segment.Segment) bool {
	return v.segments[segmentAt(v.segments, s.Base())] != s
}

// invalidated reports that the log was truncated since v, or that err is about a segment which has left the
// log. The result of the read then means nothing, even if it looked like damage.
func (l *Log) invalidated(v readView, err error) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.invalidatedLocked(v, err)
}

// invalidatedOrSwapped is invalidated for a read that has used index files. After a compaction or a move,
// those may belong to the segment that took the old one's name.
func (l *Log) invalidatedOrSwapped(v readView, err error) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.segments.swaps != v.swaps || l.invalidatedLocked(v, err)
}

func (l *Log) invalidatedLocked(v readView, err error) bool {
	return l.segments.truncations != v.truncations || errors.Is(err, segment.ErrRetired)
}

// Read returns a range of at most maxBytes of one segment. It starts at the batch that holds offset, or at
// the next if no batch does. The range may end inside a batch, but never inside the first: if that is too
// large, the rule decides whether the range is that batch or empty. An offset between the limit and the log
// end offset also gives an empty range.
//
// Compaction leaves batches without records, and some clients crash on two in a row or never get past one.
// So unless the limit is ToEnd, the range starts at a batch with records and stops before two empty ones in
// a row. If no records follow, it is the last batch alone, which takes the reader to the limit.
//
// Batches that were not written or verified within ottla.log.verify.after.ms are verified first. Damage
// takes the log offline.
//
// The caller must check [segment.Range.Intact] after using the range's bytes, and must release the range.
func (l *Log) Read(offset int64, maxBytes int, limit Limit, rule SizeRule) (Range, error) {
	r, _, err := l.ReadWithAborts(offset, maxBytes, limit, rule)
	return r, err
}

// ReadWithAborts is Read. With ToLastStable it also lists the aborted transactions that overlap the
// range, whose records the reader must skip.
func (l *Log) ReadWithAborts(offset int64, maxBytes int, limit Limit, rule SizeRule) (Range, []Abort, error) {
	for {
		v, err := l.readView(limit)
		switch {
		case err != nil:
			return Range{}, nil, err
		case offset < v.start || offset > v.end:
			return Range{}, nil, ErrOutOfRange
		case offset >= v.limit || (maxBytes <= 0 && rule == WithinMaxBytes):
			return Range{More: offset < v.limit}, nil, nil
		}
		var r Range
		var source *segment.Segment
		if limit == ToEnd {
			r, source, err = v.read(offset, maxBytes, rule)
		} else {
			r, source, err = v.readRecords(offset, maxBytes, rule)
		}
		if err == nil && r.Length > 0 {
			err = l.verify(source, &r, v.epochs)
		}
		var aborts []Abort
		// The list must come from the same view: compaction drops an entry with its records.
		if err == nil && limit == ToLastStable && offset < v.abortsEnd && r.Length > 0 {
			var end int64
			end, err = source.EndOf(r)
			if err == nil {
				aborts, err = l.aborts(v, offset, min(end, v.limit))
			}
		}
		changed := l.invalidatedOrSwapped(v, err)
		if err == nil && !changed {
			return r, aborts, nil
		}
		r.Release()
		if !changed {
			return Range{}, nil, l.failUnlessExhausted(err)
		}
	}
}

func (l *Log) verify(source *segment.Segment, r *Range, epochs epochTable) error {
	verified, err := source.Verify(r, l.freshness(nowMillis()), epochs.at)
	if verified > 0 {
		l.partitionDir.Load().logDir.Verified.Add(verified)
	}
	return err
}

func (l *Log) freshness(now int64) segment.Freshness {
	return segment.Freshness{Now: now, MaxAge: l.partitionDir.Load().logDir.Config.VerifyAfter.Milliseconds()}
}

func (v readView) read(offset int64, maxBytes int, rule SizeRule) (Range, *segment.Segment, error) {
	s := v.segmentFor(offset)
	if s == nil {
		return Range{}, nil, nil
	}
	r, err := s.Read(offset, v.limit, maxBytes, rule)
	r.More = r.More || s.Summary().Next < v.limit
	return r, s, err
}

// segmentFor returns the first segment with a batch that ends at or after offset, or nil.
func (v readView) segmentFor(offset int64) *segment.Segment {
	for _, s := range v.segments[segmentAt(v.segments, offset):] {
		if sum := s.Summary(); sum.Next > offset && sum.Size > 0 {
			return s
		}
	}
	return nil
}

// readRecords is read for consumers. It skips runs of empty batches.
func (v readView) readRecords(offset int64, maxBytes int, rule SizeRule) (r Range, source *segment.Segment, err error) {
	for _, s := range v.segments[segmentAt(v.segments, offset):] {
		var found bool
		offset, found, err = s.SkipEmpty(offset, v.limit)
		if err != nil {
			return Range{}, nil, err
		} else if found || s.Summary().Next >= v.limit {
			break
		}
	}
	r, source, err = v.read(offset, maxBytes, rule)
	if r.Length > 0 {
		err = source.CutAtEmptyRun(&r)
	}
	return r, source, err
}

// FindTime returns the first record below the limit whose timestamp is at least the given one.
func (l *Log) FindTime(timestamp int64, limit Limit) (TimestampAndOffset, bool, error) {
	return l.find(limit, func(v readView) (TimestampAndOffset, bool, error) {
		for _, s := range v.visible() {
			if s.Summary().MaxTimestamp < timestamp {
				continue
			}
			if hit, ok, err := s.FindTime(timestamp, v.start, v.limit); ok || err != nil {
				return hit, ok, err
			}
		}
		return TimestampAndOffset{}, false, nil
	})
}

// FindMaxTime returns the first record that has the greatest timestamp below the limit.
func (l *Log) FindMaxTime(limit Limit) (TimestampAndOffset, bool, error) {
	return l.find(limit, func(v readView) (best TimestampAndOffset, found bool, err error) {
		// Timestamps mostly rise, so a search from the last segment can skip most of the others.
		for _, s := range slices.Backward(v.visible()) {
			if found && s.Summary().MaxTimestamp < best.Timestamp {
				continue
			}
			hit, ok, err := s.FindMaxTime(v.start, v.limit)
			if err != nil {
				return TimestampAndOffset{}, false, err
			}
			if ok && (!found || hit.Timestamp >= best.Timestamp) {
				best, found = hit, true
			}
		}
		return best, found, nil
	})
}

func (l *Log) find(limit Limit, search func(readView) (TimestampAndOffset, bool, error)) (TimestampAndOffset, bool, error) {
	for {
		v, err := l.readView(limit)
		if err != nil {
			return TimestampAndOffset{}, false, err
		}
		if hit, ok, err := search(v); !l.invalidatedOrSwapped(v, err) {
			return hit, ok, l.failUnlessExhausted(err)
		}
	}
}

// visible returns the segments that may hold offsets between the start and the limit.
func (v readView) visible() []*segment.Segment {
	if v.start >= v.limit {
		return nil
	}
	return v.segments[segmentAt(v.segments, v.start) : segmentAt(v.segments, v.limit-1)+1]
}

// OffsetsBefore answers ListOffsets v0. It returns, in falling order, up to n base offsets of segments that
// were last written at or before the time. The log end offset counts as the base of a segment that was
// written just now. A timestamp of -1 selects all of them, and -2 only the log start offset.
func (l *Log) OffsetsBefore(timestamp int64, n int) ([]int64, error) {
	const latest, earliest = -1, -2
	v, err := l.readView(ToEnd)
	if err != nil {
		return nil, err
	}
	var offsets []int64
	admit := func(offset, written int64) {
		wanted := len(offsets) > 0 || timestamp == latest || written <= timestamp ||
			(timestamp == earliest && offset == v.start)
		if wanted && len(offsets) < n {
			offsets = append(offsets, offset)
		}
	}
	admit(v.end, nowMillis())
	for _, s := range slices.Backward(v.visible()) {
		admit(max(s.Base(), v.start), s.Summary().Appended)
	}
	return offsets, nil
}
