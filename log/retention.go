package log

import (
	"slices"
	"time"

	"github.com/ottla-dev/ottla/config"
)

// SavedStart is the log start offset that the log would have after a crash.
func (l *Log) SavedStart() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return min(l.checkpoints.savedStart.Load(), l.offsets.start)
}

// DeleteBefore durably raises the log start offset, as DeleteRecords does, and deletes the segments that
// lie wholly below it. The offset must not be above the high watermark. If the segments are many, their
// files are deleted in the background.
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

// advanceStart raises the log start offset, even on a full disk. The caller holds the maintenance lock.
func (l *Log) advanceStart(offset int64) error {
	return l.host().WithSpare(func() error { return l.tryAdvanceStart(offset) })
}

func (l *Log) tryAdvanceStart(offset int64) error {
	if offset > l.Offsets().HighWatermark {
		return ErrOutOfRange
	}
	// If every record is to be deleted, a new empty segment has to preserve the log end offset.
	if err := l.rollIfAt(offset); err != nil {
		return err
	}
	// Until the checkpoint is written, a recovery has to scan through the dropped segments to reach the
	// later ones. So they must be durable.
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

// retentionStart returns the log start offset that retention calls for, or 0 if nothing has expired. Only
// segments that lie wholly below committed can expire.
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

// appendedBefore counts the leading segments whose last append was before cutoff. A segment's own append
// time can be too late, after a recovery scan or with a clock that ran ahead. So a segment also counts if
// any later one does.
func (list *segmentList) appendedBefore(cutoff int64) int {
	for i, seg := range slices.Backward(list.all) {
		if sum := seg.Summary(); sum.Size > 0 && sum.Appended < cutoff {
			return i + 1
		}
	}
	return 0
}

// expirationNearLimit replaces producer.id.expiration.ms while the partition has half of the producers that
// it can hold. It is still far longer than a client retries a batch by default.
const expirationNearLimit = 15 * time.Minute

func (h Handle) expireProducers(after time.Duration) {
	l := h.Log
	l.writing.Lock()
	defer l.writing.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.producers.NearLimit() {
		after = min(after, expirationNearLimit)
	}
	expired := l.producers.Expire(nowMillis() - after.Milliseconds())
	if expired > 0 {
		l.unsaved.markChanged()
	}
}
