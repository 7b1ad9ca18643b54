package quorum

import (
	"slices"
	"time"
)

// staleAfter is how long a node may lack an entry that it knows to be committed.
const staleAfter = 2 * time.Second

// A lag tracks the committed entries that a node knows of but has not applied. It times one index at a
// time. So a node that follows a steady stream of entries a little late is never stale.
type lag struct {
	committed uint64    // the highest applied index that another node has reported
	awaited   uint64    // the index that is being timed
	since     time.Time // when the timing began, or zero if the node lacks nothing
}

func (l *lag) update(v View, now time.Time) {
	switch {
	case v.Applied >= l.committed:
		l.awaited, l.since = 0, time.Time{}
	case v.Applied >= l.awaited:
		l.awaited, l.since = l.committed, now
	case v.Stalled:
		// A stalled node stays stale until it has applied everything that it missed, and not only the
		// first entry.
		l.awaited = l.committed
	}
}

// Stale returns for how long the node has known of a committed entry that it has not applied. It returns
// zero if that is less than staleAfter.
func (v View) Stale() time.Duration {
	if v.lag.since.IsZero() || time.Since(v.lag.since) < staleAfter {
		return 0
	}
	return time.Since(v.lag.since)
}

// noteCommitted learns from a reply how far the log is committed. It ignores a node that knows no leader.
func (q *Quorum) noteCommitted(reply fetchReply) {
	if reply.Leader.RaftID != 0 {
		q.publish(func(v *View) { v.lag.committed = max(v.lag.committed, reply.Applied) })
	}
}

// forgetCommitted stops a node from counting as stale if no node knows a leader. The node may have missed
// the last entry before the quorum went down, and nobody can send it that entry now. It should go on
// serving the partitions that still work. A node whose disk is stalled may have missed far more, so it
// stays stale.
func (q *Quorum) forgetCommitted(results []queryResult) {
	if slices.ContainsFunc(results, func(a queryResult) bool { return a.err == nil && a.Leader.RaftID != 0 }) {
		return
	}
	q.publish(func(v *View) {
		if !v.Stalled {
			v.lag = lag{}
		}
	})
}
