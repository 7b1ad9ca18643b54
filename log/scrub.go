package log

import (
	"context"
	"errors"
	"time"

	"github.com/ottla-dev/ottla/log/internal/segment"
)

// A Scrub is a segment that is due for the scrub, which reads every segment at an interval to find damage
// in data that nobody fetches.
type Scrub struct {
	Handle
	Verified int64 // when the segment was last verified, or else when it was created

	segment *segment.Segment
}

// Scrubs lists the segments that have not been verified since a time.
func (h Handle) Scrubs(since time.Time) (due []Scrub) {
	v, err := h.readView(ToEnd)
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

// Run verifies the segment, if it is still part of the log, and takes the log offline if it is damaged. It
// calls pace after each valid batch, and stops if that returns [context.Canceled].
func (s Scrub) Run(pace func(bytes int) error) {
	if v, err := s.readView(ToEnd); err == nil && !v.lacks(s.segment) {
		s.failUnlessInvalidated(v, s.verify(pace))
	}
}

func (s Scrub) verify(pace func(bytes int) error) error {
	l, began := s.Log, nowMillis()
	want, epochAt := l.expectedContents(s.segment)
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
	l.unsaved.markChanged()
	return nil
}

// VerifySoon verifies the batches from offset on in the background, up to replica.fetch.max.bytes of them.
// It is called when a reader could not use them. A repeated call for the same offset does nothing.
func (l *Log) VerifySoon(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.status.err == nil && l.jobs.verifyFrom != offset {
		l.jobs.verifyFrom = offset
		l.requestLocked(jobVerify)
	}
}

func (h Handle) verifyRequested() {
	l := h.Log
	l.mu.Lock()
	offset := l.jobs.verifyFrom
	l.mu.Unlock()
	v, err := l.readView(ToEnd)
	if err != nil || offset < v.start || offset >= v.end {
		return
	}
	if s := v.segmentFor(offset); s != nil {
		want, epochAt := l.expectedContents(s)
		maxBytes := int64(l.partitionDir.Load().logDir.Config.ReplicaFetchMaxBytes)
		l.failUnlessInvalidated(v, s.Check(want, offset, maxBytes, epochAt))
	}
}

// CheckHeaders verifies the base offsets and leader epochs in the bytes that a read from offset has
// returned, however recently they were written. Damage takes the log offline.
//
// A follower cannot check these fields itself. No checksum covers them, and it would take a wrong value for
// the result of compaction or of an election.
func (l *Log) CheckHeaders(offset int64, bytes int) error {
	v, err := l.readView(ToEnd)
	if err != nil {
		return err
	}
	epochAt := func(offset int64) int32 {
		if offset >= v.end {
			return noEpoch // appended since, perhaps in a new epoch
		}
		return v.epochs.at(offset)
	}
	if s := v.segmentFor(offset); s != nil {
		l.failUnlessInvalidated(v, s.CheckHeaders(s.Summary(), offset, int64(bytes), epochAt))
	}
	return l.Err()
}

// expectedContents returns the summary and the leader epochs that a segment's batches must agree with.
func (l *Log) expectedContents(s *segment.Segment) (segment.Summary, segment.EpochAt) {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	return s.Summary(), l.epochs.at
}

// failUnlessInvalidated handles the error of a check that began with v. It ignores the error if the check
// was cancelled, or if the log has changed under it.
func (l *Log) failUnlessInvalidated(v readView, err error) {
	if err != nil && !errors.Is(err, context.Canceled) && !l.invalidated(v, err) {
		_ = l.failUnlessExhausted(err) // it logs an error that takes the log offline
	}
}
