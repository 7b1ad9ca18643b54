package replica

import (
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol"
)

// ErrStaleReply reports a leader's reply to a fetch from a role or position that has passed.
var ErrStaleReply = errors.New("the replica has moved on since the fetch was sent")

// FollowerPosition says where to fetch from, and whether the replica is in the ISR. It reports
// false unless the replica follows the given leader.
func (p *Partition) FollowerPosition(leader int32) (at Position, inSync, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.checkLocked(AnyEpoch) != nil || p.state.Leader != leader || p.earlierWriteLocked() {
		return Position{}, false, false
	}
	offsets := p.log.Offsets()
	at = Position{
		LeaderEpoch: p.state.LeaderEpoch,
		Offset:      offsets.End,
		LastEpoch:   p.log.LastEpoch(),
		LogStart:    p.log.SavedStart(),
		Cleaned:     -1,
		Synced:      -1,
	}
	if p.Settings().Durable {
		at.Synced = offsets.Synced
	}
	if p.Settings().Compact {
		at.Cleaned = p.log.CleanedOffset()
	}
	return at, slices.Contains(p.state.ISR, p.manager.self), true
}

// NeedsSync reports whether flush.messages, or a move, demands a Sync before the leader may learn
// the position.
func (p *Partition) NeedsSync() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	offsets := p.log.Offsets()
	return offsets.Flushed < offsets.End || p.joiningLocked() && !p.copySync.synced
}

// Sync puts the whole log on disk. If space or descriptors ran out, NeedsSync stays true. Any other
// failure takes the replica offline.
func (p *Partition) Sync() error {
	l := p.Log()
	if err := l.Flush(l.Offsets().End); err != nil {
		return p.noteFailure(l, err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.copySync.synced, p.copySync.bytes = p.joiningLocked(), 0
	return nil
}

// Replicate applies the leader's answer to a fetch from the given position.
func (p *Partition) Replicate(sent Position, reply *kmsg.FetchResponseTopicPartition) error {
	w, err := p.beginWrite(func() error {
		if p.checkLocked(sent.LeaderEpoch) != nil || p.log.Offsets().End != sent.Offset {
			return ErrStaleReply
		}
		return nil
	})
	if err != nil {
		return err
	}
	switch {
	case reply.ErrorCode == kerr.OffsetOutOfRange.Code:
		err = p.restartAt(w.log, reply.LogStartOffset, sent)
	case reply.DivergingEpoch.EndOffset >= 0:
		// Take nothing else from this reply: its high watermark would expose records that we
		// hold and the leader does not.
		err = p.truncate(w.log, EpochEnd{Epoch: reply.DivergingEpoch.Epoch, Offset: reply.DivergingEpoch.EndOffset})
	default:
		err = p.extend(w, reply)
	}
	return p.endWrite(w, err)
}

func (p *Partition) extend(w write, reply *kmsg.FetchResponseTopicPartition) error {
	leader := leaderViewOf(reply)
	if restarted, err := p.restartIfOutdated(w, leader); restarted {
		return err
	}
	if leader.removed > 0 {
		w.log.RaiseRemovedOffset(leader.removed)
	}
	if len(reply.RecordBatches) > 0 {
		appended := max(protocol.OffsetTag(&reply.UnknownTags, protocol.AppendedTag), 0)
		if err := w.log.AppendCopied(reply.RecordBatches, w.leaderEpoch, appended); err != nil {
			return err
		}
	}
	if limit := protocol.OffsetTag(&reply.UnknownTags, protocol.CompactionTag); limit >= 0 {
		w.log.SetRemovalLimit(limit)
	}
	highWatermark := p.noteProgress(w.log, reply)
	if err := p.checkMarkers(w.log, leader); err != nil {
		return err
	}
	if start := min(reply.LogStartOffset, highWatermark); start > w.log.SavedStart() {
		return w.log.DeleteBefore(start)
	}
	return nil
}

// noteProgress follows the leader's high watermark as far as the log reaches, and returns its own.
func (p *Partition) noteProgress(l *log.Log, reply *kmsg.FetchResponseTopicPartition) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	offsets := l.Offsets()
	if p.joiningLocked() {
		p.copySync.received(len(reply.RecordBatches), offsets.End >= reply.HighWatermark)
		if p.state.Copying(p.manager.self) {
			p.backlog.update(offsets.End, reply.HighWatermark)
		}
	}
	highWatermark := max(offsets.HighWatermark, min(reply.HighWatermark, offsets.End))
	if highWatermark > offsets.HighWatermark {
		l.SetHighWatermark(highWatermark)
		p.notifyLocked(Committed)
	}
	return highWatermark
}

// truncate cuts the log back to where it agrees with the leader's. Only leader epochs say where
// that is: our own high watermark lags, and cutting there would drop committed records (KIP-101).
// If we never saw the leader's epoch, the next fetch diverges again, further back (KIP-279).
func (p *Partition) truncate(l *log.Log, leader EpochEnd) error {
	offsets := l.Offsets()
	offset := min(leader.Offset, offsets.End)
	if _, ownEnd := l.EpochEnd(leader.Epoch); ownEnd >= 0 {
		offset = min(offset, ownEnd)
	}
	report := p.manager.logger.Info
	if offset < offsets.HighWatermark {
		report = p.manager.logger.Warn // committed records go: the election was unclean
	}
	report("truncating a replica to match its leader", "topic", p.id.Topic, "partition", p.id.Partition,
		"from", offsets.End, "to", offset, "high_watermark", offsets.HighWatermark)
	if offset == offsets.End && offsets.Start == offsets.End {
		return l.Reset(offset) // there is nothing to cut but the epoch of records that have expired
	}
	return l.Truncate(offset)
}

// restartAt empties a log that has no offset in common with the leader's.
func (p *Partition) restartAt(l *log.Log, leaderStart int64, sent Position) error {
	if leaderStart < 0 || sent.Offset >= leaderStart && sent.LastEpoch >= 0 {
		return fmt.Errorf("the leader has no offset %d, and its log starts at %d", sent.Offset, leaderStart)
	}
	p.manager.logger.Info("restarting a replica at its leader's log start",
		"topic", p.id.Topic, "partition", p.id.Partition, "from", sent.Offset, "to", leaderStart)
	return l.Reset(leaderStart)
}
