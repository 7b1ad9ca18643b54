package log

import (
	"sync"
	"time"

	"github.com/ottla-dev/ottla/log/internal/segment"
)

// syncState tracks how much of a log is durable in its own segment files, leaving the journal aside. One
// sync runs at a time, without the log's mutex, and covers all that was written before it began.
type syncState struct {
	end     int64 // every offset below is durable
	running bool
	// done is signalled when a sync ends, when Offsets.Synced rises and when the log goes offline.
	done sync.Cond
	// requested is set from a call of Host.ScheduleSync until that sync has ended.
	requested bool
	listener  func() // see Log.OnSynced

	// dirChanges counts the times that files were created or renamed in the partition's directory.
	// dirChangesSynced is how many of those a sync of the directory has covered.
	dirChanges, dirChangesSynced uint64
	everSynced                   bool // the directory's own name and the topic id are durable
	// created means that this process created the log, so no earlier process can have met a failed sync of
	// the topic id.
	created bool

	timer *time.Timer // for flush.ms; it runs only while there is unsynced data
	armed bool
}

func (s *syncState) stopTimer() {
	if s.armed {
		s.timer.Stop()
		s.armed = false
	}
}

// Sync returns once every offset below end is durable in the log's segment files. Callers that overlap
// share one fsync, and appends go on during it.
func (l *Log) Sync(end int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noteSyncedBytesLocked()
	return l.syncLocked(end, 0)
}

// syncWithDir is Sync, and also syncs the partition's directory if that has changed, even if no data needs
// a sync.
func (l *Log) syncWithDir(end int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.syncLocked(end, l.syncs.dirChanges)
}

// syncLocked waits or syncs until the offsets below end and the given number of directory changes are
// durable. It releases mu meanwhile.
func (l *Log) syncLocked(end int64, dirChanges uint64) error {
	s := &l.syncs
	for l.status.err == nil && (s.end < min(end, l.offsets.end) || s.dirChangesSynced < dirChanges) {
		if s.running {
			s.done.Wait()
		} else if err := l.syncOnceLocked(); err != nil {
			return err
		}
	}
	return l.status.err
}

// A pendingSync is all that a log had written when a sync began.
type pendingSync struct {
	partitionDir            *partitionDir
	end                     int64
	truncations, dirChanges uint64
	segments                []*segment.Segment
}

func (l *Log) beginSyncLocked() pendingSync {
	return pendingSync{
		partitionDir: l.partitionDir.Load(), end: l.offsets.end, truncations: l.segments.truncations, dirChanges: l.syncs.dirChanges,
		segments: l.segments.from(l.syncs.end),
	}
}

// syncOnceLocked syncs all that was written so far. It releases mu meanwhile.
func (l *Log) syncOnceLocked() error {
	s, pending := &l.syncs, l.beginSyncLocked()
	dirChangesSynced, everSynced := s.dirChangesSynced, s.everSynced
	s.running = true
	l.mu.Unlock()

	err := syncSegments(pending.segments)
	if err == nil && pending.dirChanges != dirChangesSynced {
		err = pending.partitionDir.syncDir()
	}
	if err == nil && !everSynced {
		err = pending.partitionDir.syncTopicIDAndName(l.id.TopicID)
	}
	err = l.failUnlessExhausted(err)

	l.mu.Lock()
	s.running = false
	s.done.Broadcast()
	if err == nil {
		l.endSyncLocked(pending)
	}
	return err
}

// endSyncLocked records a sync that has succeeded. It releases mu to call the log's listener.
func (l *Log) endSyncLocked(synced pendingSync) {
	s := &l.syncs
	s.dirChangesSynced = max(s.dirChangesSynced, synced.dirChanges)
	if !s.everSynced {
		s.everSynced = true
		synced.partitionDir.logDir.Host.Notify(l, FirstSynced)
	}
	// After a truncation the same offsets may hold other batches, which this sync did not cover.
	if synced.truncations == l.segments.truncations && synced.end > s.end {
		s.end = synced.end
		l.noteSyncInJournalLocked()
		l.announceSyncedLocked()
	}
}

// OnSynced sets the function that is called after Offsets.Synced has risen. It is called without mu, and
// must not wait for the disk.
func (l *Log) OnSynced(listener func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.syncs.listener = listener
}

// announceSyncedLocked updates Offsets.Synced and wakes those who wait for it. It releases mu to call the
// listener.
func (l *Log) announceSyncedLocked() {
	before, listener := l.offsets.synced, l.syncs.listener
	l.advanceSyncedLocked()
	l.syncs.done.Broadcast()
	if l.offsets.synced > before && listener != nil {
		l.mu.Unlock()
		defer l.mu.Lock()
		listener()
	}
}

// advanceSyncedLocked computes Offsets.Synced and Offsets.Flushed.
func (l *Log) advanceSyncedLocked() {
	o := &l.offsets
	o.synced = max(o.synced, l.syncs.end)
	// The journal's progress counts only once every append that it lacks is synced in its segment.
	if l.syncs.end >= l.journal.unjournaledEnd {
		o.synced = max(o.synced, l.journal.end)
	}
	if l.flushNeededLocked() {
		o.flushed = max(o.flushed, o.synced)
	} else {
		o.flushed = o.end
	}
}

// flushNeededLocked reports whether flush.messages demands a sync.
func (l *Log) flushNeededLocked() bool {
	limit := l.settings.FlushMessages
	return limit >= 0 && l.offsets.end-l.offsets.synced >= max(1, limit)
}

// AwaitSynced returns once every offset below end is durable, in the journal or in the segments. It waits for the
// journal if that has all the unsynced appends, and otherwise calls Sync. The offset that it waits for is
// Offsets.Synced, and not Offsets.Flushed, which only serves flush.messages.
func (l *Log) AwaitSynced(end int64) error {
	l.mu.Lock()
	for l.status.err == nil && l.offsets.synced < min(end, l.offsets.end) && l.syncs.end >= l.journal.unjournaledEnd {
		l.syncs.done.Wait()
	}
	done, err := l.offsets.synced >= min(end, l.offsets.end), l.status.err
	l.mu.Unlock()
	if done || err != nil {
		return err
	}
	return l.Sync(end)
}

// armFlushLocked starts the flush.ms timer, if there is unsynced data.
func (l *Log) armFlushLocked() {
	s, interval := &l.syncs, l.settings.FlushInterval
	if interval < 0 || s.armed || l.offsets.synced >= l.offsets.end || l.status.err != nil {
		return
	}
	s.armed = true
	if s.timer != nil {
		s.timer.Reset(interval)
		return
	}
	s.timer = time.AfterFunc(interval, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		s.armed = false
		if l.offsets.synced < l.offsets.end {
			l.requestLocked(jobSync)
		}
	})
}
