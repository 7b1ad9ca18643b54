package log

import (
	"sync"
	"time"

	"github.com/ottla-dev/ottla/log/internal/segment"
)

// syncState tracks what is on disk in a log's own files. One sync runs at a time, without the log's mutex, and
// covers all that was written before it began.
type syncState struct {
	end     int64 // every offset below is durable
	running bool
	done    sync.Cond // also signalled when Offsets.Synced rises, and when the log fails
	// requested is set from a call of Host.ScheduleSync until that sync has ended.
	requested bool
	listener  func()

	nameChanges, namesSynced uint64 // count changes to the directory
	established              bool   // the directory's own name and the topic id are durable
	created                  bool   // by this process, so no sync of the topic id can have failed unnoticed

	timer *time.Timer // for flush.ms; it runs only while there is unsynced data
	armed bool
}

func (s *syncState) stopTimer() {
	if s.armed {
		s.timer.Stop()
		s.armed = false
	}
}

// Sync returns once every offset below end is on disk in the log's own files. Callers that overlap share one fsync,
// and appends go on during it.
func (l *Log) Sync(end int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noteSyncedBytesLocked()
	return l.syncLocked(end, 0)
}

// syncWithNames also makes the names of all files durable, even of those that hold nothing below end.
func (l *Log) syncWithNames(end int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.syncLocked(end, l.syncs.nameChanges)
}

func (l *Log) syncLocked(end int64, names uint64) error {
	s := &l.syncs
	for l.status.err == nil && (s.end < min(end, l.offsets.end) || s.namesSynced < names) {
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
	place       *place
	end         int64
	cuts, names uint64
	segments    []*segment.Segment
}

func (l *Log) beginSyncLocked() pendingSync {
	return pendingSync{
		place: l.place.Load(), end: l.offsets.end, cuts: l.segments.cuts, names: l.syncs.nameChanges,
		segments: l.segments.from(l.syncs.end),
	}
}

// syncOnceLocked syncs all that was written so far. It releases mu meanwhile.
func (l *Log) syncOnceLocked() error {
	s, pending := &l.syncs, l.beginSyncLocked()
	namesSynced, established := s.namesSynced, s.established
	s.running = true
	l.mu.Unlock()

	err := syncSegments(pending.segments)
	if err == nil && pending.names != namesSynced {
		err = pending.place.syncNames()
	}
	if err == nil && !established {
		err = pending.place.establish(l.id.TopicID)
	}
	err = l.check(err)

	l.mu.Lock()
	s.running = false
	s.done.Broadcast()
	if err == nil {
		l.endSyncLocked(pending)
	}
	return err
}

// endSyncLocked follows a sync that has succeeded. It releases mu to tell the log's listener.
func (l *Log) endSyncLocked(synced pendingSync) {
	s := &l.syncs
	s.namesSynced = max(s.namesSynced, synced.names)
	if !s.established {
		s.established = true
		synced.place.dir.Host.Notify(l, Established)
	}
	if synced.cuts == l.segments.cuts && synced.end > s.end {
		s.end = synced.end
		l.markInJournalLocked()
		l.announceSyncedLocked()
	}
}

// OnSynced sets who is called, with no lock of the log that a reader needs, after Offsets.Synced has
// risen. It must not wait for the disk.
func (l *Log) OnSynced(listener func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.syncs.listener = listener
}

// announceSyncedLocked releases mu for the call of the listener.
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

func (l *Log) advanceSyncedLocked() {
	o := &l.offsets
	o.synced = max(o.synced, l.syncs.end)
	if l.syncs.end >= l.journal.gapEnd {
		o.synced = max(o.synced, l.journal.end)
	}
	if l.flushOwedLocked() {
		o.flushed = max(o.flushed, o.synced)
	} else {
		o.flushed = o.end
	}
}

// flushOwedLocked reports that flush.messages demands a sync.
func (l *Log) flushOwedLocked() bool {
	limit := l.settings.FlushMessages
	return limit >= 0 && l.offsets.end-l.offsets.synced >= max(1, limit)
}

// Flush is Sync for a caller to whom it is the same whether the records are in the journal or in the
// log's own files.
func (l *Log) Flush(end int64) error {
	l.mu.Lock()
	for l.status.err == nil && l.offsets.synced < min(end, l.offsets.end) && l.syncs.end >= l.journal.gapEnd {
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
