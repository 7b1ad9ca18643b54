package log

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/log/internal/segment"
)

const (
	// scrubLookInterval is how often, at least, the segments are checked for one that is due.
	scrubLookInterval = time.Minute
	// paceBytes is the step in which slow work rests. Opening a segment counts as one.
	paceBytes = 64 << 10
)

// A pacer holds background work to a rate in bytes a second. A rate below 1 is no limit.
type pacer struct {
	rate   func() int64
	unpaid int64
}

func (p *pacer) pay(ctx context.Context, bytes int) error {
	if p.unpaid += int64(bytes); p.unpaid < paceBytes {
		return nil
	}
	if rate := p.rate(); rate > 0 {
		rest := time.NewTimer(time.Duration(p.unpaid) * time.Second / time.Duration(rate))
		defer rest.Stop()
		select {
		case <-rest.C:
		case <-ctx.Done():
		}
	}
	p.unpaid = 0
	return ctx.Err()
}

// Scrubbed counts the bytes that the background scrub has found sound.
func (m *Manager) Scrubbed() int64 { return m.scrubbed.Load() }

// scrub verifies the segments that are due, first those that have waited longest.
func (m *Manager) scrub(ctx context.Context) {
	type candidate struct {
		log      *Log
		segment  *segment.Segment
		verified int64
	}
	var due []candidate
	before := nowMillis() - m.config.ScrubInterval.Milliseconds()
	for _, l := range m.Logs() {
		v, err := l.view(ToEnd)
		if err != nil {
			continue
		}
		for _, s := range v.segments {
			if sum := s.Summary(); sum.Size > 0 && max(sum.Verified, sum.Created) <= before {
				due = append(due, candidate{l, s, max(sum.Verified, sum.Created)})
			}
		}
	}
	slices.SortStableFunc(due, func(a, b candidate) int { return cmp.Compare(a.verified, b.verified) })
	pace := pacer{rate: func() int64 { return m.config.ScrubRate }}
	for _, c := range due {
		if pace.pay(ctx, paceBytes) != nil {
			return
		}
		if v, err := c.log.view(ToEnd); err == nil && !v.lacks(c.segment) {
			c.log.judge(v, c.log.scrub(ctx, c.segment, &pace))
		}
	}
}

func (l *Log) scrub(ctx context.Context, s *segment.Segment, pace *pacer) error {
	began := nowMillis()
	want, epochAt := l.describe(s)
	found, err := s.Survey(want, epochAt, func(bytes int) error {
		l.manager.scrubbed.Add(int64(bytes))
		return pace.pay(ctx, bytes)
	})
	if len(found) > 0 {
		return corruptAt(found[0])
	}
	if err == nil {
		err = s.CheckIndexes()
	}
	if errors.Is(err, segment.ErrAbortsLost) {
		err = l.restoreAborts(s)
	}
	if err != nil {
		return err
	}
	s.SetVerified(began)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unsaved.any = true
	return nil
}

// Suspect has the batches from offset on verified in the background, as far as one fetch reaches.
// It is for a reader that could not use them.
func (l *Log) Suspect(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil && l.suspected != offset {
		l.suspected = offset
		l.requestLocked(jobVerify)
	}
}

func (l *Log) verifySuspected() {
	l.mu.Lock()
	offset := l.suspected
	l.mu.Unlock()
	v, err := l.view(ToEnd)
	if err != nil || offset < v.start || offset >= v.end {
		return
	}
	if s := v.source(offset); s != nil {
		want, epochAt := l.describe(s)
		l.judge(v, s.Check(want, offset, int64(l.manager.config.ReplicaFetchMaxBytes), epochAt))
	}
}

// CheckHeaders verifies the base offsets and leader epochs in what a read from offset has returned. A
// follower cannot: no checksum covers them, and it would take a wrong one for the work of compaction
// or of an election. Damage takes the log offline.
func (l *Log) CheckHeaders(offset int64, bytes int) error {
	l.mu.Lock()
	v, epochs := l.viewLocked(ToEnd), slices.Clone(l.epochs)
	l.mu.Unlock()
	epochAt := func(offset int64) int32 {
		if offset >= v.end {
			return noEpoch // appended since, perhaps in a new epoch
		}
		return epochs.at(offset)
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
	return s.Summary(), slices.Clone(l.epochs).at
}

// judge takes the log offline for what a look at v found, unless the log has changed under it.
func (l *Log) judge(v view, err error) {
	if err != nil && !errors.Is(err, context.Canceled) && !l.overtaken(v, err) {
		_ = l.check(err) // which reports it
	}
}
