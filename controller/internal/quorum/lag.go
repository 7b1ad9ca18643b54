package quorum

import (
	"slices"
	"time"
)

// staleAfter is how long a node may lack an entry that it knows to be committed.
const staleAfter = 2 * time.Second

// A lag is what a node knows of committed entries that it has yet to apply. It times one index at
// a time, so a node that follows a steady stream of entries a little late is never stale.
type lag struct {
	committed uint64    // the highest index that another node has reported
	awaited   uint64    // the index that is being timed
	since     time.Time // from when it has been awaited; zero if the node lacks nothing
}

func (l *lag) update(v View, now time.Time) {
	switch {
	case v.Applied >= l.committed:
		l.awaited, l.since = 0, time.Time{}
	case v.Applied >= l.awaited:
		l.awaited, l.since = l.committed, now
	case v.Stalled:
		// It stays stale until it has all that it missed, and not only the first entry.
		l.awaited = l.committed
	}
}

// Stale returns for how long the node has known of a committed entry that it lacks. It is zero for
// the moments that replication ordinarily takes.
func (v View) Stale() time.Duration {
	if v.lag.since.IsZero() || time.Since(v.lag.since) < staleAfter {
		return 0
	}
	return time.Since(v.lag.since)
}

// noteCommitted learns from a node of a working quorum how far the log is committed.
func (q *Quorum) noteCommitted(reply fetchReply) {
	if reply.Leader.RaftID != 0 {
		q.publish(func(v *View) { v.lag.committed = max(v.lag.committed, reply.Applied) })
	}
}

// forgetCommitted is for a node that finds no leader anywhere. It may have missed the last entry
// before the quorum went down, and nobody can send it that now. The partitions that still work
// depend on it to go on serving. A node whose disk hangs may have missed far more, and stays stale.
func (q *Quorum) forgetCommitted(answers []answer) {
	if slices.ContainsFunc(answers, func(a answer) bool { return a.err == nil && a.Leader.RaftID != 0 }) {
		return
	}
	q.publish(func(v *View) {
		if !v.Stalled {
			v.lag = lag{}
		}
	})
}
