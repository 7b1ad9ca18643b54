package log

import (
	"errors"
	"fmt"

	"github.com/ottla-dev/ottla/log/internal/segment"
)

// A Handle is a log as the store holds it. It adds the methods that a replica must not call: those that
// close the log and those that run its background work.
type Handle struct{ *Log }

// A History is what the store knows about a partition and the partition's own directory does not say.
type History struct {
	// InCatalog means that the store's catalog lists the log, so it once had synced data.
	InCatalog bool
	// Partial means that this log replaces a damaged or lost one: see [Log.Partial].
	Partial bool
	// MayHaveDuplicate means that an earlier log of this name may survive in another log directory.
	MayHaveDuplicate bool
}

// Create makes an empty log. It normally syncs nothing, and leaves that to the first sync of the log's
// data. It does sync to record that the log is partial or may have a duplicate.
func Create(dir *Dir, id ID, history History) (Handle, error) {
	h := Handle{newLog(id, dir)}
	h.syncs.created = true
	p := h.partitionDir.Load()
	if err := dir.FS.MkdirAll(p.path); err != nil {
		return Handle{}, err
	}
	if err := removePartialFile(p); err != nil { // a failed attempt may have left one
		return Handle{}, err
	}
	h.partial.partial.Store(history.Partial)
	if err := h.partial.save(p); err != nil {
		return Handle{}, err
	}
	first, err := p.createSegment(0, segment.LogSuffix)
	if err != nil {
		return Handle{}, err
	}
	h.segments.set([]*segment.Segment{first})
	// The topic id is written last. A start removes an empty directory that has no topic id, so it never
	// finds a log that was only half created.
	if history.MayHaveDuplicate {
		err = h.saveAsRemade()
	} else {
		err = p.writeTopicID(id.TopicID)
	}
	if err != nil {
		h.Close()
		return Handle{}, err
	}
	return h, nil
}

// saveAsRemade writes a new log's first checkpoint, with its topic id and the time of its creation. If an
// earlier log of the same name turns up, a start can tell by that time which is the newer.
func (h Handle) saveAsRemade() error {
	h.checkpoints.remade = nowMillis()
	p := h.partitionDir.Load()
	// A start assumes that a log with a checkpoint has a durable directory name.
	if err := p.logDir.FS.SyncDir(p.logDir.Path); err != nil {
		return err
	}
	if err := h.checkpoints.store(p, h.draftCheckpoint()); err != nil {
		return err
	}
	return h.syncWithDir(0)
}

// InFailedDir returns an offline placeholder for a log whose log directory has failed.
func InFailedDir(dir *Dir, id ID, history History) Handle {
	return unopened(dir, id, history, dir.Host.Err())
}

// Failed returns an offline placeholder for a log whose files are in an unknown state after an error. The
// next start recovers them.
func Failed(dir *Dir, id ID, history History, cause error) Handle {
	return unopened(dir, id, history, fmt.Errorf("%w: %w", ErrOffline, cause))
}

func unopened(dir *Dir, id ID, history History, cause error) Handle {
	l := newLog(id, dir)
	l.status = status{health: DiskFailed, err: cause}
	l.syncs.everSynced = true
	l.journal.unreplayed = true
	l.partial.partial.Store(history.Partial)
	return Handle{l}
}

// EverSynced reports whether the log has been synced at least once. Only such a log is listed in the
// store's catalog, and counts as lost if it is absent.
func (h Handle) EverSynced() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.syncs.everSynced
}

// Fail takes the log offline until the broker restarts. It does no I/O.
func (h Handle) Fail(cause error) { _ = h.failAs(DiskFailed, cause) }

// Close closes the log's files without a sync. It waits for a sync that is already running.
func (h Handle) Close() { h.close() }

func (h Handle) close() (before status) {
	h.maintenance.Lock()
	defer h.maintenance.Unlock()
	h.writing.Lock()
	defer h.writing.Unlock()
	h.mu.Lock()
	before = h.status
	h.status = status{health: Closed, err: ErrClosed}
	h.syncs.stopTimer()
	h.syncs.done.Broadcast()
	for h.syncs.running {
		h.syncs.done.Wait()
	}
	segments := h.segments.all
	h.mu.Unlock()
	for _, s := range segments {
		s.Retire()
	}
	return before
}

// CloseFor closes an offline log and calls replace, which puts something else in its place. If replace
// fails, the log gets its earlier health back, so that the repair can be tried again.
func (h Handle) CloseFor(replace func() error) error {
	before := h.close()
	err := replace()
	if err != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.status = before
	}
	return err
}

// ShutDown writes a last checkpoint and closes the log. It fails unless everything that was appended is
// synced and in that checkpoint.
func (h Handle) ShutDown() error {
	err := errors.Join(h.recordDamage(), h.host().WithSpare(h.Checkpoint))
	h.Close()
	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil && h.syncs.end < h.offsets.end {
		err = errors.New("it was appended to while it was being closed")
	}
	if err != nil {
		return fmt.Errorf("closing %q: %w", h.id, err)
	}
	return nil
}
