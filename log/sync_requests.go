package log

import (
	"errors"
	"time"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// syncRetry is the pause after a requested sync has run out of space or descriptors.
const syncRetry = 500 * time.Millisecond

// requestSyncLocked asks the host to sync the log's segments, if an acknowledgement may be waiting for
// that.
func (l *Log) requestSyncLocked() {
	if !l.syncs.requested && l.status.err == nil && l.syncNeededLocked() {
		l.syncs.requested = true
		l.host().ScheduleSync(Handle{l})
	}
}

// syncNeededLocked reports whether the settings demand durability for an append that is neither synced nor
// in the journal.
func (l *Log) syncNeededLocked() bool {
	return l.syncs.end < l.journal.unjournaledEnd && (l.settings.Durable || l.flushNeededLocked())
}

// RunSync does the sync that the log has requested, unless the log has moved out of dir since. Appends that
// arrive meanwhile share the next sync. After an [ErrExhausted] the log requests the sync again. Any other
// error means that the log is offline or closed.
func (h Handle) RunSync(dir *Dir) (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.partitionDir.Load().logDir != dir {
		return nil
	}
	if h.syncNeededLocked() {
		if !h.settings.Durable { // otherwise the journal gets a note of the sync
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

// EndRequestedSync is called instead of RunSync for a log that was synced with its whole volume.
func (h Handle) EndRequestedSync() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.endRequestedSyncLocked()
}

func (l *Log) endRequestedSyncLocked() {
	l.syncs.requested = false
	l.requestSyncLocked()
}

// A VolumeSync is one log's part in a sync of the whole volume (syncfs). The store calls
// [Handle.BeginVolumeSync] for each log, syncs the volume, and calls Done on each result if that has
// succeeded.
type VolumeSync struct {
	log      *Log
	pending  pendingSync
	segments []segment.VolumeSync
}

// BeginVolumeSync notes what a sync of the volume is about to cover. It returns false if the log has to
// sync its files by itself.
func (h Handle) BeginVolumeSync(dir *Dir, volume vfs.Volume) (VolumeSync, bool) {
	if p := h.partitionDir.Load(); p.logDir != dir || !volume.Holds(p.path) {
		return VolumeSync{}, false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.status.err != nil || !h.syncs.everSynced && !h.syncs.created {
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
	return v, v.pending.partitionDir.logDir == dir
}

// Done records that the sync of the volume has succeeded. It does nothing if the log was truncated, moved
// or taken offline meanwhile.
func (v VolumeSync) Done() {
	l := v.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.status.err != nil || l.segments.truncations != v.pending.truncations || l.partitionDir.Load() != v.pending.partitionDir {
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
