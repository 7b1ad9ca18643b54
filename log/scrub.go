package log

import (
	"context"
	"errors"
	"time"

	"github.com/ottla-dev/ottla/log/internal/segment"
)

// A Scrub is a segment that is due to be read and checked.
type Scrub struct {
	Handle
	Verified int64 // when that was last done, or else when the segment was made

	segment *segment.Segment
}

// Scrubs lists the segments that have not been verified since a time.
func (h Handle) Scrubs(since time.Time) (due []Scrub) {
	v, err := h.view(ToEnd)
	if err != nil {
		return nil
	}
	for _, s := range v.segments {
		sum := s.Summary()
		if verified := max(sum.Verified, sum.Created); sum.Size > 0 && verified <= since.UnixMilli() {
			due = append(due, Scrub{Handle: h, Verified: verified, segment: s})
		}
	}
	return due
}

// Run verifies the segment, if it is still part of the log, and takes the log offline if it is
// damaged. It calls pace after each sound batch, and stops if that returns [context.Canceled].
func (s Scrub) Run(pace func(bytes int) error) {
	if v, err := s.view(ToEnd); err == nil && !v.lacks(s.segment) {
		s.judge(v, s.verify(pace))
	}
}

func (s Scrub) verify(pace func(bytes int) error) error {
	l, began := s.Log, nowMillis()
	want, epochAt := l.describe(s.segment)
	found, err := s.segment.Scrub(want, epochAt, pace)
	if len(found) > 0 {
		return corruptAt(found[0])
	}
	if err == nil {
		err = s.segment.CheckIndexes()
	}
	if errors.Is(err, segment.ErrAbortsLost) {
		err = l.restoreAborts(s.segment)
	}
	if err != nil {
		return err
	}
	s.segment.SetVerified(began)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unsaved.touch()
	return nil
}

// Suspect has the batches from offset on verified in the background, as far as one fetch reaches.
// It is for a reader that could not use them.
func (l *Log) Suspect(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.status.err == nil && l.jobs.suspected != offset {
		l.jobs.suspected = offset
		l.requestLocked(jobVerify)
	}
}

func (h Handle) verifySuspected() {
	l := h.Log
	l.mu.Lock()
	offset := l.jobs.suspected
	l.mu.Unlock()
	v, err := l.view(ToEnd)
	if err != nil || offset < v.start || offset >= v.end {
		return
	}
	if s := v.source(offset); s != nil {
		want, epochAt := l.describe(s)
		reach := int64(l.place.Load().dir.Config.ReplicaFetchMaxBytes)
		l.judge(v, s.Check(want, offset, reach, epochAt))
	}
}

// CheckHeaders verifies the base offsets and leader epochs in what a read from offset has returned,
// however fresh that is. A follower cannot: no checksum covers them, and it would take a wrong one
// for the work of compaction or of an election. Damage takes the log offline.
func (l *Log) CheckHeaders(offset int64, bytes int) error {
	v, err := l.view(ToEnd)
	if err != nil {
		return err
	}
	epochAt := func(offset int64) int32 {
		if offset >= v.end {
			return noEpoch // appended since, perhaps in a new epoch
		}
		return v.epochs.at(offset)
	}
	if s := v.source(offset); s != nil {
		l.judge(v, s.CheckHeaders(s.Summary(), offset, int64(bytes), epochAt))
	}
	return l.Err()
}

// describe returns what a segment should hold.
func (l *Log) describe(s *segment.Segment) (segment.Summary, segment.EpochAt) {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	return s.Summary(), l.epochs.at
}

// judge takes the log offline for what a look at v found, unless the log has changed under it.
func (l *Log) judge(v view, err error) {
	if err != nil && !errors.Is(err, context.Canceled) && !l.overtaken(v, err) {
		_ = l.check(err) // which reports it
	}
}
