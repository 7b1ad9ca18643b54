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
	if p.checkLocked(AnyEpoch) != nil || p.state.Leader != leader {
		return Position{}, false, false
	}
	offsets := p.log.Offsets()
	at = Position{
		LeaderEpoch: p.state.LeaderEpoch,
		Offset:      offsets.End,
		LastEpoch:   p.log.LastEpoch(),
		LogStart:    p.log.SavedStart(),
		Cleaned:     -1,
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
	return offsets.Durable < offsets.End || p.joining() && !p.copySync.synced
}

// Sync puts the whole log on disk. If space or descriptors ran out, NeedsSync stays true. Any other
// failure takes the replica offline.
func (p *Partition) Sync() error {
	err := p.log.Sync(p.log.Offsets().End)
	if err == nil {
		p.mu.Lock()
		p.copySync.synced, p.copySync.bytes = p.joining(), 0
		p.mu.Unlock()
	} else if !errors.Is(err, log.ErrExhausted) {
		p.fail(err)
	}
	return err
}

// Replicate applies the leader's answer to a fetch from the given position.
func (p *Partition) Replicate(sent Position, reply *kmsg.FetchResponseTopicPartition) error {
	p.appendMu.Lock()
	defer p.appendMu.Unlock()
	if p.removed || p.state.LeaderEpoch != sent.LeaderEpoch || p.log.Offsets().End != sent.Offset {
		return ErrStaleReply
	}
	var err error
	switch {
	case reply.ErrorCode == kerr.OffsetOutOfRange.Code:
		err = p.restartAt(reply.LogStartOffset, sent)
	case reply.DivergingEpoch.EndOffset >= 0:
		// Take nothing else from this reply: its high watermark would expose records that we
		// hold and the leader does not.
		err = p.truncate(EpochEnd{Epoch: reply.DivergingEpoch.Epoch, Offset: reply.DivergingEpoch.EndOffset})
	default:
		err = p.extend(reply)
	}
	return p.noteFailure(err)
}

func (p *Partition) extend(reply *kmsg.FetchResponseTopicPartition) error {
	if len(reply.RecordBatches) > 0 {
		if err := p.log.AppendReplicated(reply.RecordBatches, p.state.LeaderEpoch); err != nil {
			return err
		}
	}
	if limit := protocol.OffsetTag(&reply.UnknownTags, protocol.CompactionTag); limit >= 0 {
		p.log.SetRemovalLimit(limit)
	}
	offsets := p.log.Offsets()
	if p.joining() {
		p.mu.Lock()
		p.copySync.received(len(reply.RecordBatches), offsets.End >= reply.HighWatermark)
		if p.state.Copying(p.manager.self) {
			p.backlog.update(offsets.End, reply.HighWatermark)
		}
		p.mu.Unlock()
	}
	highWatermark := max(offsets.HighWatermark, min(reply.HighWatermark, offsets.End))
	if highWatermark > offsets.HighWatermark {
		p.mu.Lock()
		p.log.SetHighWatermark(highWatermark)
		p.notifyLocked(Committed)
		p.mu.Unlock()
	}
	if start := min(reply.LogStartOffset, highWatermark); start > p.log.SavedStart() {
		return p.log.DeleteBefore(start)
	}
	return nil
}

// truncate cuts the log back to where it agrees with the leader's. Only leader epochs say where
// that is: our own high watermark lags, and cutting there would drop committed records (KIP-101).
// If we never saw the leader's epoch, the next fetch diverges again, further back (KIP-279).
func (p *Partition) truncate(leader EpochEnd) error {
	offsets := p.log.Offsets()
	offset := min(leader.Offset, offsets.End)
	if _, ownEnd := p.log.EpochEnd(leader.Epoch); ownEnd >= 0 {
		offset = min(offset, ownEnd)
	}
	report := p.manager.logger.Info
	if offset < offsets.HighWatermark {
		report = p.manager.logger.Warn // committed records go: the election was unclean
	}
	report("truncating a replica to match its leader", "topic", p.id.Topic, "partition", p.id.Partition,
		"from", offsets.End, "to", offset, "high_watermark", offsets.HighWatermark)
	if offset == offsets.End && offsets.Start == offsets.End {
		return p.log.Reset(offset) // there is nothing to cut but the epoch of records that have expired
	}
	return p.log.Truncate(offset)
}

// restartAt empties a log that has no offset in common with the leader's.
func (p *Partition) restartAt(leaderStart int64, sent Position) error {
	if leaderStart < 0 || sent.Offset >= leaderStart && sent.LastEpoch >= 0 {
		return fmt.Errorf("the leader has no offset %d, and its log starts at %d", sent.Offset, leaderStart)
	}
	p.manager.logger.Info("restarting a replica at its leader's log start",
		"topic", p.id.Topic, "partition", p.id.Partition, "from", sent.Offset, "to", leaderStart)
	return p.log.Reset(leaderStart)
}
