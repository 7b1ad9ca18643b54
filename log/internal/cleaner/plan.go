// Package cleaner compacts segments: of the records with one key, it keeps the last. It is the equivalent
// of Kafka's LogCleaner, without the threads.
//
// [Log.Plan] decides whether a log is due. A [Pass] then maps the keys of the dirty part of the log to
// their last offsets, in bounded memory, and copies the log from its start without the records that those
// replace. The caller, log/compaction.go, swaps the copies in for their sources.
//
// Unlike in Kafka, a tombstone or a marker also stays until every replica has compacted past it: see
// [Log].RemovalLimit.
package cleaner

import (
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// maxMergedBytes leaves room below the 2 GiB that an index can address, since a batch may grow
// when it is rewritten.
const maxMergedBytes = 1 << 30

// Progress is how far a log has been compacted. It is stored in the checkpoint.
type Progress struct {
	Cleaned int64 // below it, no key occurs twice
	// Tombstone is the last offset of the first batch below Cleaned that has a tombstone, or a marker whose
	// transaction has no records left. Horizon is the time at which that may be removed, or 0 if there is
	// no such batch.
	Tombstone, Horizon int64
	// Removed is the offset below which tombstones and markers may have been removed, here or in the
	// log that this one was copied from. Format level 1 does not store it.
	Removed int64
}

// A Log is what the cleaner needs to know about a log. Times are Unix milliseconds.
type Log struct {
	Segments     []segment.Summary // the last is the active one
	Start        int64
	LastStable   int64
	RemovalLimit int64 // tombstones and markers at and above it stay
	Progress     Progress
	Settings     config.Topic
	Now          int64
}

// A Plan is what to do about a log.
type Plan struct {
	Roll     bool    // the active segment has waited for max.compaction.lag.ms
	Clean    bool    // a pass is due
	Segments int     // how many a pass may touch
	Dirty    float64 // the share of their bytes that has not been compacted
}

func (l *Log) firstDirty() int64 { return max(l.Progress.Cleaned, l.Start) }

func (l *Log) overdue(s segment.Summary) bool {
	lag := l.Settings.MaxCompactionLag
	return lag >= 0 && s.Size > 0 && s.Oldest() < l.Now-lag.Milliseconds()
}

// Plan decides whether the log is to be compacted, and how far.
func (l *Log) Plan() Plan {
	sealed, active := l.Segments[:len(l.Segments)-1], l.Segments[len(l.Segments)-1]
	p := Plan{Roll: l.overdue(active)}
	var total, dirty int64
	overdue := false
	for _, s := range sealed {
		isDirty := s.Next > l.firstDirty()
		lag := l.Settings.MinCompactionLag
		// A record that may yet be truncated or aborted must not displace another.
		if s.Next > l.LastStable || (isDirty && lag > 0 && s.Newest() > l.Now-lag.Milliseconds()) {
			break
		}
		p.Segments++
		total += s.Size
		if isDirty {
			dirty += s.Size
			overdue = overdue || l.overdue(s)
		}
	}
	if dirty > 0 {
		p.Dirty = float64(dirty) / float64(total)
		p.Clean = overdue || p.Dirty >= l.Settings.MinCleanableRatio
	}
	m := l.Progress
	if m.Horizon != 0 && l.expired(m.Tombstone, m.Horizon) && l.Segments[p.Segments].Base >= m.Cleaned {
		p.Clean = true
	}
	return p
}

// Removable is the offset below which a pass may remove tombstones and markers.
func (l *Log) Removable() int64 { return min(l.RemovalLimit, l.firstDirty()) }

// expired reports whether the tombstones of a batch may go.
func (l *Log) expired(lastOffset, horizon int64) bool {
	return horizon <= l.Now && lastOffset < l.RemovalLimit
}

// Group returns how many of the leading segments are merged into one, which is at least 1.
func Group(segments []segment.Summary, segmentBytes int64) int {
	first := segments[0]
	var size int64
	for i, s := range segments {
		size += s.Size
		if i > 0 && (size > min(segmentBytes, maxMergedBytes) || s.Size == 0 ||
			s.Next-1-first.Base > segment.MaxSpan) {
			return i
		}
	}
	return len(segments)
}
