package replica

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol"
)

// A compactedCopy decides whether a follower of a compacted topic may keep the log that it has, or must
// copy the leader's again. It is pure.
//
// Compaction removes a tombstone or a transaction marker only once every replica has compacted past it. A
// follower can still miss one in two ways:
//
//   - Its log is outdated. The leader did not wait for it, because the replica had been reassigned away or
//     the log was in a backup. See outdated.
//   - The leader changed while it was copying. The old leader sent a record of a transaction, and the new
//     leader has already removed that transaction's marker. See lacksMarker. This cannot happen with a
//     tombstone, because no replica still has the deleted value by the time that any removes the tombstone.
type compactedCopy struct {
	// mayBeOutdated is set when the replica may have been unassigned for a time without this broker seeing
	// it, as after a restart. It is cleared when the log is found fit to take a leader's reply.
	mayBeOutdated bool

	leaderEpoch    int32 // the leader epoch of the last reply; 0 at first, since no epoch comes before that
	uncheckedBelow int64 // the records below it came from earlier leaders, and lacksMarker has yet to check them
}

// A leaderLogState is what a leader's reply says about the leader's log.
type leaderLogState struct {
	start, lastStable, highWatermark int64
	removed                          int64 // see [log.Log.RemovedOffset]; -1 at format level 1
}

func leaderLogStateOf(reply *kmsg.FetchResponseTopicPartition) leaderLogState {
	return leaderLogState{
		start: reply.LogStartOffset, lastStable: reply.LastStableOffset, highWatermark: reply.HighWatermark,
		removed: protocol.OffsetTag(&reply.UnknownTags, protocol.RemovedTag),
	}
}

// noteAssignment takes a new state of the partition. Reassigning a replica away and back takes two
// partition epochs and a new leader epoch, so it may have happened unseen if the state has jumped that far.
func (c *compactedCopy) noteAssignment(before, after *metadata.Partition) {
	if before == nil || after.Epoch > before.Epoch+1 && after.LeaderEpoch != before.LeaderEpoch {
		c.mayBeOutdated = true
	}
}

// outdated reports whether the log may lack a tombstone or marker that the leader no longer has. It is true
// only for a log that ends below the leader's high watermark. Neither the ISR nor an election counts on
// such a log, so it is safe to empty.
func (c *compactedCopy) outdated(own log.Offsets, leader leaderLogState, state *metadata.Partition, self int32) bool {
	return c.mayBeOutdated && own.Start < own.End && own.End < leader.highWatermark &&
		(own.End < leader.removed || slices.Contains(state.Adding, self))
}

// noteReply notes that the log is kept, and that the leader of the given epoch continues it at offset from.
func (c *compactedCopy) noteReply(leaderEpoch int32, from int64) {
	if leaderEpoch != c.leaderEpoch {
		c.leaderEpoch, c.uncheckedBelow = leaderEpoch, from
	}
	c.mayBeOutdated = false
	c.uncheckedBelow = min(c.uncheckedBelow, from)
}

// lacksMarker reports whether the log has caught up and has an open transaction that is not open in the
// leader's log. It checks once in each leader epoch. It checks only the records from earlier leaders, since
// a new copy would get the same records from this leader again.
func (c *compactedCopy) lacksMarker(own log.Offsets, leader leaderLogState) bool {
	if own.End < leader.highWatermark {
		return false
	}
	checkedBelow := min(c.uncheckedBelow, leader.lastStable)
	c.uncheckedBelow = 0
	// A leader may not know of a transaction that began before its log start offset.
	return own.LastStable < checkedBelow && (own.LastStable > leader.start || leader.start == 0)
}

// resetIfOutdated empties an outdated log, and reports whether it had to.
func (p *Partition) resetIfOutdated(w write, leader leaderLogState) (bool, error) {
	own := w.log.Offsets()
	p.mu.Lock()
	outdated := p.Settings().Compact && p.compactedCopy.outdated(own, leader, p.state, p.manager.self)
	if !outdated && p.state.LeaderEpoch == w.leaderEpoch {
		p.compactedCopy.noteReply(w.leaderEpoch, own.End)
	}
	p.mu.Unlock()
	if !outdated {
		return false, nil
	}
	p.logger().Info("starting the copy of a compacted log again, since it may have missed deletions", "end", own.End)
	return true, w.log.Reset(leader.start)
}

// checkMarkers takes the log offline if it lacks a marker. The replica may be in the ISR by now, so the log
// cannot simply be emptied. It resigns and is replaced, as a damaged one is.
func (p *Partition) checkMarkers(l *log.Log, leader leaderLogState) error {
	if !p.Settings().Compact {
		return nil
	}
	own := l.Offsets()
	p.mu.Lock()
	lacksMarker := p.compactedCopy.lacksMarker(own, leader)
	p.mu.Unlock()
	if !lacksMarker {
		return nil
	}
	return l.MarkInconsistent(fmt.Errorf("the transaction at offset %d is open, and the leader no longer has its marker", own.LastStable))
}

// removedOffsetLocked returns the offset below which the leader may have removed tombstones and markers,
// for its replies to followers. It is 0 below format level 2.
func (p *Partition) removedOffsetLocked() int64 {
	if p.manager.metadata.Image().Level() < format.Level2 {
		return 0
	}
	return p.log.RemovedOffset()
}
