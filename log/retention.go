package log

import (
	"slices"
	"time"

	"github.com/ottla-dev/ottla/config"
)

// SavedStart is the start that the log would have after a crash.
func (l *Log) SavedStart() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return min(l.checkpoints.savedStart.Load(), l.offsets.start)
}

// DeleteBefore durably moves the log's start up to offset, which must not be above the high
// watermark, and deletes the segments that lie wholly below it. The files of many go afterwards.
func (l *Log) DeleteBefore(offset int64) error {
	if err := l.Err(); err != nil || offset <= l.checkpoints.savedStart.Load() {
		return err
	}
	l.checkpoints.wantedStart.Store(offset)
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	l.checkpoints.wantedStart.CompareAndSwap(offset, 0)
	return l.advanceStart(offset)
}

// advanceStart needs the maintenance lock.
func (l *Log) advanceStart(offset int64) error {
	return l.host().WithSpare(func() error { return l.tryAdvanceStart(offset) })
}

func (l *Log) tryAdvanceStart(offset int64) error {
	if offset > l.Offsets().HighWatermark {
		return ErrOutOfRange
	}
	// If all of the log goes, an empty segment has to carry its offsets on.
	if err := l.rollIfAt(offset); err != nil {
		return err
	}
	// Until the checkpoint is written, recovery needs the dropped segments to reach later ones.
	if err := l.Sync(offset); err != nil {
		return err
	}
	l.mu.Lock()
	l.offsets.raiseStart(offset)
	l.host().Notify(l, Trimmed)
	l.epochs = l.epochs.from(l.offsets.start)
	n := segmentAt(l.segments.all, l.offsets.start)
	expired := l.segments.all[:n]
	l.segments.set(slices.Clone(l.segments.all[n:]))
	l.mu.Unlock()
	l.checkpoints.drop(expired)
	_, err := l.checkpoint()
	return err
}

// Retain deletes the segments that retention.ms and retention.bytes no longer cover.
func (h Handle) Retain() error {
	l := h.Log
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	l.mu.Lock()
	start, err := l.offsets.start, l.status.err
	offset := start
	if err == nil && l.settings.known && l.settings.Delete {
		offset = l.segments.retentionStart(l.offsets.highWatermark, &l.settings.Topic, nowMillis())
	}
	l.mu.Unlock()
	if offset <= start {
		return err
	}
	l.logger.Info("deleting expired segments", "from", start, "to", offset)
	return l.advanceStart(offset)
}

// retentionStart returns the end of the longest prefix of committed segments that may go.
func (list *segmentList) retentionStart(committed int64, s *config.Topic, now int64) int64 {
	start, size := int64(0), list.size
	cutoff := now - s.RetentionTime.Milliseconds()
	appendedInTime := list.appendedBefore(cutoff)
	for i, seg := range list.all {
		sum := seg.Summary()
		size -= sum.Size
		newest := sum.Newest()
		if i < appendedInTime && sum.MaxTimestamp >= 0 {
			newest = sum.MaxTimestamp
		}
		tooOld := s.RetentionTime >= 0 && newest < cutoff
		tooMuch := s.RetentionBytes >= 0 && size >= s.RetentionBytes
		if sum.Next > committed || (!tooOld && !tooMuch && sum.Size > 0) {
			break
		}
		start = sum.Next
	}
	return start
}

// appendedBefore counts the segments that were complete before a time. A segment's own append time can
// be too late, after a recovery scan or a clock that ran ahead, but it came before its successors.
func (list *segmentList) appendedBefore(cutoff int64) int {
	for i, seg := range slices.Backward(list.all) {
		if sum := seg.Summary(); sum.Size > 0 && sum.Appended < cutoff {
			return i + 1
		}
	}
	return 0
}

// crowdedExpiration is still far longer than a client retries a batch by default.
const crowdedExpiration = 15 * time.Minute

func (h Handle) expireProducers(after time.Duration) {
	l := h.Log
	l.writing.Lock()
	defer l.writing.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.producers.IsCrowded() {
		after = min(after, crowdedExpiration)
	}
	if l.producers.Expire(nowMillis()-after.Milliseconds()) > 0 {
		l.unsaved.touch()
	}
}
