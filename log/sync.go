package log

import (
	"sync"
	"time"
)

// syncState tracks what of a log is on disk. One sync runs at a time, without the log's mutex, and
// covers all that was written before it began.
type syncState struct {
	end     int64 // every offset below is durable
	running bool
	done    sync.Cond

	nameChanges, namesSynced uint64 // count changes to the directory
	established              bool   // the directory's own name and the topic id are durable

	timer *time.Timer // for flush.ms; it runs only while there is unsynced data
	armed bool
}

func (s *syncState) stopTimer() {
	if s.armed {
		s.timer.Stop()
		s.armed = false
	}
}

// Sync returns once every offset below end is on disk. Callers that overlap share one fsync,
// and appends go on during it.
func (l *Log) Sync(end int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unsaved.synced = l.unsaved.bytes > 0
	l.announceDueLocked()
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

// syncOnceLocked syncs all that was written so far. It releases mu meanwhile.
func (l *Log) syncOnceLocked() error {
	s, p := &l.syncs, l.place.Load()
	end, cuts, segments := l.offsets.end, l.segments.cuts, l.segments.from(s.end)
	names, namesSynced, established := s.nameChanges, s.namesSynced, s.established
	s.running = true
	l.mu.Unlock()

	err := syncSegments(segments)
	if err == nil && names != namesSynced {
		err = p.syncNames()
	}
	if err == nil && !established {
		err = p.establish(l.id.TopicID)
	}
	err = l.check(err)

	l.mu.Lock()
	s.running = false
	s.done.Broadcast()
	if err != nil {
		return err
	}
	s.namesSynced, s.established = names, true
	if !established {
		p.dir.Host.Notify(l, Established)
	}
	if cuts == l.segments.cuts {
		s.end = max(s.end, end)
		l.advanceDurableLocked()
	}
	return nil
}

func (l *Log) syncOwedLocked() bool {
	limit := l.settings.FlushMessages
	return limit >= 0 && l.offsets.end-l.syncs.end >= max(1, limit)
}

func (l *Log) advanceDurableLocked() {
	if l.syncOwedLocked() {
		l.offsets.durable = max(l.offsets.durable, l.syncs.end)
	} else {
		l.offsets.durable = l.offsets.end
	}
}

// armFlushLocked starts the flush.ms timer, if there is unsynced data.
func (l *Log) armFlushLocked() {
	s, interval := &l.syncs, l.settings.FlushInterval
	if interval < 0 || s.armed || s.end >= l.offsets.end || l.status.err != nil {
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
		l.requestLocked(jobSync)
	})
}
