package log

import (
	"errors"
	"fmt"

	"github.com/ottla-dev/ottla/log/internal/segment"
)

// A Handle is a log as its store holds it. It adds what no user of the log may do: to end its life,
// and to run its background work.
type Handle struct{ *Log }

// A Past is what the store knows about a partition, and the partition's directory does not say.
type Past struct {
	// Listed means that a catalog lists the log, so it once had synced data.
	Listed bool
	// OldCopy means that a damaged log of the partition was set aside, or that one was lost, which
	// makes this one Partial.
	OldCopy bool
	// Namesake means that an earlier log of this name may survive in another directory.
	Namesake bool
}

// Create makes an empty log. Unless its past calls for a durable note, nothing is synced until its
// data first is.
func Create(dir *Dir, id ID, past Past) (Handle, error) {
	h := Handle{newLog(id, dir)}
	h.syncs.created = true
	p := h.place.Load()
	if err := dir.FS.MkdirAll(p.path); err != nil {
		return Handle{}, err
	}
	if err := removePartialMark(p); err != nil { // of an earlier attempt that failed
		return Handle{}, err
	}
	h.partial.partial.Store(past.OldCopy)
	if err := h.partial.save(p); err != nil {
		return Handle{}, err
	}
	first, err := p.createSegment(0, segment.LogSuffix)
	if err != nil {
		return Handle{}, err
	}
	h.segments.set([]*segment.Segment{first})
	// The topic id comes last. A start removes a directory that has none, and so never finds half a log.
	if past.Namesake {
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

// saveAsRemade gives a new log its topic id in a checkpoint, which also says that it is the newer of two.
func (h Handle) saveAsRemade() error {
	h.checkpoints.remade = nowMillis()
	p := h.place.Load()
	if err := p.dir.FS.SyncDir(p.dir.Path); err != nil { // a checkpoint vouches for the directory's name
		return err
	}
	if err := h.checkpoints.store(p, h.draft()); err != nil {
		return err
	}
	return h.syncWithNames(0)
}

// OutOfReach returns an offline log that stands for one in a directory that has failed.
func OutOfReach(dir *Dir, id ID, past Past) Handle { return unopened(dir, id, past, dir.Host.Err()) }

// Failed returns an offline log that stands for one whose files an error has left to the next start.
func Failed(dir *Dir, id ID, past Past, cause error) Handle {
	return unopened(dir, id, past, fmt.Errorf("%w: %w", ErrOffline, cause))
}

func unopened(dir *Dir, id ID, past Past, cause error) Handle {
	l := newLog(id, dir)
	l.status = status{health: DiskFailed, err: cause}
	l.syncs.established, l.journal.unreplayed = true, true
	l.partial.partial.Store(past.OldCopy)
	return Handle{l}
}

// Established reports that the log has been synced, so that its absence would be a loss.
func (h Handle) Established() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.syncs.established
}

// Fail takes the log offline until the broker restarts. It does no I/O.
func (h Handle) Fail(cause error) { _ = h.failAs(DiskFailed, cause) }

// Close ends the log's use of its files, without a sync.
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

// CloseFor closes an offline log, so that replace can put something else in its place. If that
// fails, the log has its earlier health again.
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

// ShutDown closes the log, and fails unless all that was appended is in its checkpoint.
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
