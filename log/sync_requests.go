package log

import (
	"errors"
	"time"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// syncRetry is the pause after a requested sync has run out of space or descriptors.
const syncRetry = 500 * time.Millisecond

// requestSyncLocked has the host sync the log's own files, if an acknowledgement may be waiting for that.
func (l *Log) requestSyncLocked() {
	if !l.syncs.requested && l.status.err == nil && l.syncOwedLocked() {
		l.syncs.requested = true
		l.host().ScheduleSync(Handle{l})
	}
}

func (l *Log) syncOwedLocked() bool {
	return l.syncs.end < l.journal.gapEnd && (l.settings.Durable || l.flushOwedLocked())
}

// RunSync does the sync that the log has requested, unless it has moved out of dir since. Whatever is
// appended meanwhile shares the next. An error either has taken the log offline, or is tried again.
func (h Handle) RunSync(dir *Dir) (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.place.Load().dir != dir {
		return nil
	}
	if h.syncOwedLocked() {
		if !h.settings.Durable { // or else the journal has a mark of it
			h.noteSyncedBytesLocked()
		}
		err = h.syncLocked(h.offsets.end, 0)
	}
	if errors.Is(err, ErrExhausted) {
		time.AfterFunc(syncRetry, h.EndRequestedSync)
	} else {
		h.endRequestedSyncLocked()
	}
	return err
}

// EndRequestedSync takes the place of RunSync for a log that was synced with its whole volume.
func (h Handle) EndRequestedSync() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.endRequestedSyncLocked()
}

func (l *Log) endRequestedSyncLocked() {
	l.syncs.requested = false
	l.requestSyncLocked()
}

// A VolumeSync is one log's part in a sync of the volume that holds its directory.
type VolumeSync struct {
	log      *Log
	pending  pendingSync
	segments []segment.VolumeSync
}

// BeginVolumeSync reports false if the log has to sync its files by itself.
func (h Handle) BeginVolumeSync(dir *Dir, volume vfs.Volume) (VolumeSync, bool) {
	if p := h.place.Load(); p.dir != dir || !volume.Holds(p.path) {
		return VolumeSync{}, false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.status.err != nil || !h.syncs.established && !h.syncs.created {
		return VolumeSync{}, false
	}
	v := VolumeSync{log: h.Log, pending: h.beginSyncLocked()}
	for _, s := range v.pending.segments {
		part, ok := s.BeginVolumeSync()
		if !ok {
			return VolumeSync{}, false
		}
		v.segments = append(v.segments, part)
	}
	return v, v.pending.place.dir == dir
}

// Done follows the sync of the volume, if that has succeeded.
func (v VolumeSync) Done() {
	l := v.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.status.err != nil || l.segments.cuts != v.pending.cuts || l.place.Load() != v.pending.place {
		return
	}
	for _, s := range v.segments {
		s.Done()
	}
	if !l.settings.Durable {
		l.noteSyncedBytesLocked()
	}
	l.endSyncLocked(v.pending)
}
