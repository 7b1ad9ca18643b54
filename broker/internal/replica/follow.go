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

// ErrStaleReply means that a leader's reply was ignored, because the replica's role or log end offset has
// changed since the fetch was sent.
var ErrStaleReply = errors.New("the replica has moved on since the fetch was sent")

// FollowerFetchState returns what the next fetch should say, and whether the replica is in the ISR. ok is
// false unless the replica follows the given leader and is ready to fetch.
func (p *Partition) FollowerFetchState(leader int32) (at FetchState, inSync, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.checkServingLocked(AnyEpoch) != nil || p.state.Leader != leader || p.earlierWriteLocked() {
		return FetchState{}, false, false
	}
	offsets := p.log.Offsets()
	at = FetchState{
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

// NeedsSync reports whether the follower must call Sync before it sends its next fetch offset to the
// leader. flush.messages can demand that, and so can a reassignment: see [copySync].
func (p *Partition) NeedsSync() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	offsets := p.log.Offsets()
	return offsets.Flushed < offsets.End || p.joiningForReassignmentLocked() && !p.copySync.synced
}

// Sync puts the whole log on disk. If space or descriptors ran out, NeedsSync stays true. Any other
// failure takes the replica offline.
func (p *Partition) Sync() error {
	l := p.Log()
	if err := l.AwaitSynced(l.Offsets().End); err != nil {
		return p.noteFailure(l, err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.copySync.synced, p.copySync.bytes = p.joiningForReassignmentLocked(), 0
	return nil
}

// Replicate applies the leader's reply to the fetch that was sent with the given state. It appends the
// records, or truncates a log that has diverged, or empties a log that is out of the leader's range.
func (p *Partition) Replicate(sent FetchState, reply *kmsg.FetchResponseTopicPartition) error {
	w, err := p.beginWrite(func() error {
		if p.checkServingLocked(sent.LeaderEpoch) != nil || p.log.Offsets().End != sent.Offset {
			return ErrStaleReply
		}
		return nil
	})
	if err != nil {
		return err
	}
	switch {
	case reply.ErrorCode == kerr.OffsetOutOfRange.Code:
		err = p.resetToLeaderStart(w.log, reply.LogStartOffset, sent)
	case reply.DivergingEpoch.EndOffset >= 0:
		// Take nothing else from this reply: its high watermark would expose records that we
		// hold and the leader does not.
		err = p.truncate(w.log, EpochEnd{Epoch: reply.DivergingEpoch.Epoch, Offset: reply.DivergingEpoch.EndOffset})
	default:
		err = p.appendFetched(w, reply)
	}
	return p.endWrite(w, err)
}

// appendFetched appends the records of a reply, and takes over the leader's high watermark, log start
// offset and removal limit.
func (p *Partition) appendFetched(w write, reply *kmsg.FetchResponseTopicPartition) error {
	leader := leaderLogStateOf(reply)
	wasReset, err := p.resetIfOutdated(w, leader)
	if wasReset {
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
	highWatermark := p.followHighWatermark(w.log, reply)
	if err := p.checkMarkers(w.log, leader); err != nil {
		return err
	}
	if start := min(reply.LogStartOffset, highWatermark); start > w.log.SavedStart() {
		return w.log.DeleteBefore(start)
	}
	return nil
}

// followHighWatermark raises the follower's high watermark to the leader's, but not beyond its own log end
// offset, and returns the result. During a reassignment it also records the progress of the copy.
func (p *Partition) followHighWatermark(l *log.Log, reply *kmsg.FetchResponseTopicPartition) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	offsets := l.Offsets()
	if p.joiningForReassignmentLocked() {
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

// truncate cuts the log back to where it agrees with the leader's. Only leader epochs say where that is. A
// follower's high watermark lags, and truncating to it would drop committed records (KIP-101). If this log
// never had the epoch that the leader names, the next fetch may diverge again, further back (KIP-279).
func (p *Partition) truncate(l *log.Log, leader EpochEnd) error {
	offsets := l.Offsets()
	offset := min(leader.Offset, offsets.End)
	if _, ownEnd := l.EpochEnd(leader.Epoch); ownEnd >= 0 {
		offset = min(offset, ownEnd)
	}
	logAt := p.manager.logger.Info
	if offset < offsets.HighWatermark {
		logAt = p.manager.logger.Warn // committed records are lost, so the election was unclean
	}
	logAt("truncating a replica to match its leader", "topic", p.id.Topic, "partition", p.id.Partition,
		"from", offsets.End, "to", offset, "high_watermark", offsets.HighWatermark)
	if offset == offsets.End && offsets.Start == offsets.End {
		// The log is empty, but still remembers the leader epoch of records that have expired.
		return l.Reset(offset)
	}
	return l.Truncate(offset)
}

// resetToLeaderStart empties a log that has no offset in common with the leader's, so that it starts again
// at the leader's log start offset.
func (p *Partition) resetToLeaderStart(l *log.Log, leaderStart int64, sent FetchState) error {
	if leaderStart < 0 || sent.Offset >= leaderStart && sent.LastEpoch >= 0 {
		return fmt.Errorf("the leader has no offset %d, and its log starts at %d", sent.Offset, leaderStart)
	}
	p.manager.logger.Info("restarting a replica at its leader's log start",
		"topic", p.id.Topic, "partition", p.id.Partition, "from", sent.Offset, "to", leaderStart)
	return l.Reset(leaderStart)
}
