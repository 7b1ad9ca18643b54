package log

import (
	"errors"
	"sort"

	"github.com/ottla-dev/ottla/log/internal/segment"
)

// A segmentList is a log's segments, by base offset. It is never empty unless the log is offline.
//
// The elements of all are never overwritten, so a reader can use the slice after it has released the log's
// lock. It then compares the counters to learn whether what it read is still valid.
type segmentList struct {
	all  []*segment.Segment
	size int64 // the bytes of all segments

	truncations uint64 // counts truncations and resets
	swaps       uint64 // counts compactions and moves, which replace a segment's files
}

// active is the segment that is appended to.
func (s *segmentList) active() *segment.Segment { return s.all[len(s.all)-1] }

// set installs a new slice.
func (s *segmentList) set(all []*segment.Segment) {
	s.all, s.size = all, 0
	for _, each := range all {
		s.size += each.Summary().Size
	}
}

// from returns the segment that holds offset, and those after it.
func (s *segmentList) from(offset int64) []*segment.Segment { return s.all[segmentAt(s.all, offset):] }

// segmentAt returns the index of the last segment that starts at or before offset, or 0.
func segmentAt(segments []*segment.Segment, offset int64) int {
	return max(0, sort.Search(len(segments), func(i int) bool { return segments[i].Base() > offset })-1)
}

func syncSegments(segments []*segment.Segment) error {
	if len(segments) == 1 { // the usual case, which must not allocate
		return syncSegment(segments[0])
	}
	return forEach(len(segments), func(i int) error { return syncSegment(segments[i]) })
}

func syncSegment(s *segment.Segment) error {
	if err := s.Sync(); !errors.Is(err, segment.ErrRetired) {
		return err
	}
	return nil
}
