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

// A compactedCopy decides whether a follower of a compacted topic can go on from the log that it has.
// It is pure.
//
// A tombstone or a marker is removed only once every replica has compacted past it. That leaves two
// ways to miss one, and after either the log is copied afresh:
//
//   - The log is outdated: nobody waited for it, because it had been moved away, or lay in a backup.
//   - It was being copied when the leader changed. The old leader still had a record of a transaction,
//     and the new one no longer has the marker. The same cannot happen to a deleted value, which no
//     replica holds by the time that any removes the tombstone.
type compactedCopy struct {
	// mayBeOutdated holds from when the broker loses track of the assignment until a leader answers.
	mayBeOutdated bool

	leaderEpoch int32 // of the last answer; 0 is as good as none, since no leader came before it
	inherited   int64 // the offsets below came from earlier leaders, and have yet to be checked
}

// A leaderView is what a leader's answer says about its log.
type leaderView struct {
	start, lastStable, highWatermark int64
	removed                          int64 // see [log.Log.RemovedOffset]; -1 at format level 1
}

func leaderViewOf(reply *kmsg.FetchResponseTopicPartition) leaderView {
	return leaderView{
		start: reply.LogStartOffset, lastStable: reply.LastStableOffset, highWatermark: reply.HighWatermark,
		removed: protocol.OffsetTag(&reply.UnknownTags, protocol.RemovedTag),
	}
}

// assigned notes a new state. Moving a replica away and back takes two changes and a leader epoch.
func (c *compactedCopy) assigned(before, now *metadata.Partition) {
	if before == nil || now.Epoch > before.Epoch+1 && now.LeaderEpoch != before.LeaderEpoch {
		c.mayBeOutdated = true
	}
}

// outdated reports whether the log may lack a tombstone or marker that the leader cannot send. Such a
// log ends below the high watermark, which proves that neither the ISR nor an election counts on it.
func (c *compactedCopy) outdated(own log.Offsets, leader leaderView, state *metadata.Partition, self int32) bool {
	return c.mayBeOutdated && own.Start < own.End && own.End < leader.highWatermark &&
		(own.End < leader.removed || slices.Contains(state.Adding, self))
}

// goesOn notes that the leader of an epoch sends what follows an offset.
func (c *compactedCopy) goesOn(leaderEpoch int32, from int64) {
	if leaderEpoch != c.leaderEpoch {
		c.leaderEpoch, c.inherited = leaderEpoch, from
	}
	c.mayBeOutdated, c.inherited = false, min(c.inherited, from)
}

// lacksMarker reports a transaction that is open in a log that has caught up, and not in the leader's.
// It looks once in each leader epoch, and not at what this leader sent, which a new copy would repeat.
func (c *compactedCopy) lacksMarker(own log.Offsets, leader leaderView) bool {
	if own.End < leader.highWatermark {
		return false
	}
	checkedBelow := min(c.inherited, leader.lastStable)
	c.inherited = 0
	// A leader may not know of a transaction that began before its log does.
	return own.LastStable < checkedBelow && (own.LastStable > leader.start || leader.start == 0)
}

// restartIfOutdated empties an outdated log, and reports whether it had to.
func (p *Partition) restartIfOutdated(w write, leader leaderView) (bool, error) {
	own := w.log.Offsets()
	p.mu.Lock()
	outdated := p.Settings().Compact && p.compactedCopy.outdated(own, leader, p.state, p.manager.self)
	if !outdated && p.state.LeaderEpoch == w.leaderEpoch {
		p.compactedCopy.goesOn(w.leaderEpoch, own.End)
	}
	p.mu.Unlock()
	if !outdated {
		return false, nil
	}
	p.logger().Info("starting the copy of a compacted log again, since it may have missed deletions", "end", own.End)
	return true, w.log.Reset(leader.start)
}

// checkMarkers takes a log offline that lacks a marker. Its leader may already count on it, so it is
// replaced as a damaged one is.
func (p *Partition) checkMarkers(l *log.Log, leader leaderView) error {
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
	return l.Condemn(fmt.Errorf("the transaction at offset %d is open, and the leader no longer has its marker", own.LastStable))
}

// removedLocked is what a leader tells its followers of the tombstones and markers that it lacks.
func (p *Partition) removedLocked() int64 {
	if p.manager.metadata.Image().Level() < format.Level2 {
		return 0
	}
	return p.log.RemovedOffset()
}
