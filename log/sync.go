package log

import (
	"errors"
	"path/filepath"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// syncState is the part of a Log that tracks what is on disk.
type syncState struct {
	synced   int64 // every offset below is durable
	syncing  bool
	syncDone sync.Cond

	nameChanges, namesSynced uint64 // count changes to the directory
	established              bool   // the directory's own name and the topic id are durable

	flushTimer *time.Timer // for flush.ms
	flushArmed bool
}

// Sync returns once every offset below end is on disk. Callers that overlap share one fsync,
// and appends go on during it.
func (l *Log) Sync(end int64) error { return l.sync(end, false) }

func (l *Log) sync(end int64, withNames bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var names uint64
	if withNames {
		names = l.nameChanges
	} else {
		l.unsaved.synced = l.unsaved.bytes > 0
		l.announceDueLocked()
	}
	for l.err == nil && (l.synced < min(end, l.end) || l.namesSynced < names) {
		if l.syncing {
			l.syncDone.Wait()
		} else if err := l.syncOnceLocked(); err != nil {
			return err
		}
	}
	return l.err
}

// syncOnceLocked syncs all that was written so far. It releases mu meanwhile.
func (l *Log) syncOnceLocked() error {
	end, cuts, names := l.end, l.cuts, l.nameChanges
	segments := l.segments[segmentAt(l.segments, l.synced):]
	syncNames, established := names != l.namesSynced, l.established
	l.syncing = true
	l.mu.Unlock()

	err := syncSegments(segments)
	if err == nil && syncNames {
		err = l.home.Load().fsys.SyncDir(l.path)
	}
	if err == nil && !established {
		err = l.establish()
	}
	err = l.check(err)

	l.mu.Lock()
	l.syncing = false
	l.syncDone.Broadcast()
	if err != nil {
		return err
	}
	if !established {
		l.manager.recatalog(l.id)
	}
	l.namesSynced, l.established = names, true
	if cuts == l.cuts {
		l.synced = max(l.synced, end)
		l.advanceDurableLocked()
	}
	return nil
}

func syncSegments(segments []*segment.Segment) error {
	for _, s := range segments {
		if err := s.Sync(); err != nil && !errors.Is(err, segment.ErrRetired) {
			return err
		}
	}
	return nil
}

// establish does the syncs that creation put off: without its topic id and its place in the
// parent directory, synced data would be of no use.
func (l *Log) establish() error {
	if err := vfs.Replace(l.home.Load().fsys, filepath.Join(l.path, topicIDFile), topicIDText(l.id.TopicID)); err != nil {
		return err
	}
	return l.home.Load().fsys.SyncDir(l.root.path)
}

func (l *Log) syncOwedLocked() bool {
	return l.settings.FlushMessages >= 0 && l.end-l.synced >= max(1, l.settings.FlushMessages)
}

func (l *Log) advanceDurableLocked() {
	if l.syncOwedLocked() {
		l.durable = max(l.durable, l.synced)
	} else {
		l.durable = l.end
	}
}

// armFlushLocked starts the flush.ms timer, which runs only while there is unsynced data.
func (l *Log) armFlushLocked() {
	interval := l.settings.FlushInterval
	if interval < 0 || l.flushArmed || l.synced >= l.end || l.err != nil {
		return
	}
	l.flushArmed = true
	if l.flushTimer != nil {
		l.flushTimer.Reset(interval)
		return
	}
	l.flushTimer = time.AfterFunc(interval, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.flushArmed = false
		l.requestLocked(jobSync)
	})
}

func (l *Log) disarmFlushLocked() {
	if l.flushArmed {
		l.flushTimer.Stop()
		l.flushArmed = false
	}
}
