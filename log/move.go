package log

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/ottla-dev/ottla/log/internal/segment"
)

// A move blocks appends for its last round once at most lastRoundBytes are left to copy. From the third
// round on that limit doubles, up to maxLastRoundBytes, so that the move of a busy log ends too.
const (
	lastRoundBytes    = 4 << 20
	maxLastRoundBytes = 64 << 20
)

// moveState is the move that is wanted for a log, if any.
type moveState struct {
	wanted    *Move
	switching bool // the move is committing, and can no longer be cancelled
}

// A Move takes a log to another log directory while the log is in use (AlterReplicaLogDirs, KIP-113).
// Unlike Kafka, it copies files and does not fetch records.
//
// It copies in rounds, each up to a checkpoint, and blocks appends only for the last. It commits by giving
// the copy the log's name. If a crash leaves two directories of that name, the next start takes the one
// whose checkpoint counts more moves.
type Move struct {
	To   *Dir
	Rate func() int64 // in bytes a second

	log       *Log
	size, end atomic.Int64 // the copy's bytes and end offset so far
}

// A Mover is the store's part in a move.
type Mover interface {
	// Prepare makes the directory of the copy.
	Prepare() error
	// Pace waits as long as the move's rate demands for bytes that were copied. An error ends the move.
	Pace(bytes int) error
	// Await runs work that writes to the destination. If that directory stalls, Await returns an error and
	// leaves work running.
	Await(work func() error) error
	// Commit durably gives the copy the log's name. After an error it is unknown whether that has happened.
	Commit() error
}

// MoveTo requests a move, in place of any earlier request. A move to the log's own directory cancels the
// earlier one.
func (h Handle) MoveTo(to *Dir, rate func() int64) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch m := &h.move; {
	case h.status.err != nil:
		return h.status.err
	case h.partitionDir.Load().logDir == to && !m.switching:
		m.wanted = nil
	case m.wanted == nil || m.wanted.To != to:
		m.wanted = &Move{To: to, Rate: rate, log: h.Log}
	}
	return nil
}

// WantedMove returns the move that is to be run, or nil.
func (h Handle) WantedMove() *Move {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.wantedMoveLocked()
}

func (l *Log) wantedMoveLocked() *Move {
	if mv := l.move.wanted; mv != nil && mv.To != l.partitionDir.Load().logDir {
		return mv
	}
	return nil
}

// A Future describes the copy that a move is making, which Kafka calls the future replica.
type Future struct {
	Dir       string
	Size, Lag int64 // in bytes, and in offsets behind the log
}

// Future describes the log's move, if there is one.
func (l *Log) Future() (Future, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	mv := l.wantedMoveLocked()
	if mv == nil {
		return Future{}, false
	}
	lag := l.offsets.end - l.offsets.clamp(mv.end.Load())
	return Future{Dir: mv.To.Path, Size: mv.size.Load(), Lag: lag}, true
}

// Run makes the copy at path, and switches the log over to it. It fails with [ErrLogChanged] if the move is
// cancelled or the log is closed. However it ends, the move is no longer wanted afterwards.
func (mv *Move) Run(path string, mover Mover) error {
	defer mv.forget()
	l := mv.log
	c := newCopier(mv, path)
	if err := mover.Await(mover.Prepare); err != nil {
		return err
	}
	pace := func(bytes int) error {
		return errors.Join(mover.Pace(bytes), mv.check(), mv.To.countRoom(ForRecords, bytes))
	}
	for round, allowed := 1, int64(lastRoundBytes); ; round++ {
		l.maintenance.Lock()
		d, err := l.checkpoint()
		before, _ := l.readView(ToEnd)
		l.maintenance.Unlock()
		if err != nil {
			return err
		}
		err = mover.Await(func() error {
			err := c.copy(d, before.truncations, pace)
			// An error means nothing if files were deleted or truncated during the copy. The next round
			// works from a newer checkpoint.
			if v, _ := l.readView(ToEnd); v.truncations != before.truncations || slices.ContainsFunc(d.sources, v.lacks) {
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
		if round >= 3 {
			allowed = min(2*allowed, maxLastRoundBytes)
		}
		done, err := mv.finish(c, mover, allowed)
		if done || err != nil {
			return err
		}
	}
}

func (mv *Move) forget() {
	mv.log.mu.Lock()
	defer mv.log.mu.Unlock()
	if mv.log.move.wanted == mv {
		mv.log.move.wanted = nil
	}
}

// check fails if the move should not go on.
func (mv *Move) check() error {
	l := mv.log
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.move.wanted != mv || l.status.health == Closed:
		return ErrLogChanged
	case mv.To.Host.Full():
		return nearlyFull(mv.To)
	}
	return l.status.err
}

// finish blocks appends, copies the rest and switches over. It does nothing and returns false if more than
// the allowed bytes are left.
func (mv *Move) finish(c *copier, mover Mover, allowed int64) (done bool, err error) {
	l := mv.log
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	l.writing.Lock()
	defer l.writing.Unlock()
	if err := mv.check(); err != nil {
		return false, err
	}
	v, _ := l.readView(ToEnd)
	if c.bytesLeft(v) > allowed {
		return false, nil
	}
	d := l.draftCheckpoint()
	if err := l.save(d); err != nil {
		l.requeueDraft(d)
		return false, l.failUnlessExhausted(err)
	}
	d.Moves++
	next := &partitionDir{logDir: mv.To, path: filepath.Join(mv.To.Path, l.id.String()), moves: d.Moves}
	err = mover.Await(func() error {
		if _, err := mv.To.FS.Stat(next.path); !errors.Is(err, fs.ErrNotExist) {
			return errors.Join(fmt.Errorf("%q may be in the way", next.path), err)
		}
		return c.complete(d, v.truncations)
	})
	if err != nil {
		return false, err
	}
	return true, mv.switchOver(d, next, mover)
}

// switchOver commits the move. If it is unknown whether the commit took effect, the log goes offline while
// the two copies are still equal. Its health is then DiskFailed, so that no repair reopens it in the old
// directory.
func (mv *Move) switchOver(d *checkpointDraft, next *partitionDir, mover Mover) error {
	l := mv.log
	l.mu.Lock()
	l.move.switching = true
	l.mu.Unlock()
	if err := mover.Commit(); err != nil {
		err = fmt.Errorf("only a restart can tell which directory has the log now: %w", err)
		return l.failAs(DiskFailed, err)
	}
	var segments []*segment.Segment
	for _, sum := range d.Segments {
		segments = append(segments, next.openSegment(sum))
	}
	l.mu.Lock()
	l.partitionDir.Store(next)
	l.move.switching = false
	l.journal = journalState{} // the copy has no token
	l.syncs.requested = false  // the copy is synced
	l.segments.set(segments)
	l.segments.swaps++
	if l.jobs.waiting() {
		next.logDir.Host.Schedule(Handle{l})
	}
	l.mu.Unlock()
	for _, s := range d.sources {
		s.Retire()
	}
	return nil
}
