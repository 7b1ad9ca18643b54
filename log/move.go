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

// lastRoundBytes is how little must be left to copy before appends are held for the rest. From the
// third round on it doubles, up to maxLastRoundBytes, or a busy log would never get there.
const (
	lastRoundBytes    = 4 << 20
	maxLastRoundBytes = 64 << 20
)

// moveState is the move that is wanted for a log, if any.
type moveState struct {
	wanted    *Move
	switching bool // a move can no longer be called off
}

// A Move takes a log to another directory while the log is in use.
//
// It copies in rounds, each up to a checkpoint, and holds appends only for the last. It commits by
// giving the copy the log's name: of two directories with one name, a start takes the one that has
// moved more often.
type Move struct {
	To   *Dir
	Rate func() int64 // in bytes a second

	log       *Log
	size, end atomic.Int64 // of the copy
}

// A Mover is the store's part in a move.
type Mover interface {
	// Prepare makes the directory of the copy.
	Prepare() error
	// Pace holds the copy to its rate. An error ends the move.
	Pace(bytes int) error
	// Await runs work that writes to the destination. If that stalls it returns an error, and
	// leaves work running.
	Await(work func() error) error
	// Commit durably gives the copy the log's name. After an error that may have happened or not.
	Commit() error
}

// MoveTo replaces the move that is wanted. A move to the log's own directory calls it off.
func (h Handle) MoveTo(to *Dir, rate func() int64) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch m := &h.move; {
	case h.status.err != nil:
		return h.status.err
	case h.place.Load().dir == to && !m.switching:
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
	if mv := l.move.wanted; mv != nil && mv.To != l.place.Load().dir {
		return mv
	}
	return nil
}

// A Future is the copy that a move is making.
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

// Run makes the copy at path, and switches the log over to it. It fails with [ErrOvertaken] if the
// move is called off, or the log closed. Either way the move is no longer wanted afterwards.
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
		before, _ := l.view(ToEnd)
		l.maintenance.Unlock()
		if err != nil {
			return err
		}
		err = mover.Await(func() error {
			err := c.copy(d, before.cuts, pace)
			// Files may go or shrink meanwhile. The next round then no longer asks for them.
			if v, _ := l.view(ToEnd); v.cuts != before.cuts || slices.ContainsFunc(d.sources, v.lacks) {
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
		if done, err := mv.finish(c, mover, allowed); done || err != nil {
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
		return ErrOvertaken
	case mv.To.Host.Full():
		return nearlyFull(mv.To)
	}
	return l.status.err
}

// finish copies the rest and switches over, with appends held, unless more is left than allowed.
func (mv *Move) finish(c *copier, mover Mover, allowed int64) (done bool, err error) {
	l := mv.log
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	l.writing.Lock()
	defer l.writing.Unlock()
	if err := mv.check(); err != nil {
		return false, err
	}
	v, _ := l.view(ToEnd)
	if c.left(v) > allowed {
		return false, nil
	}
	d := l.draft()
	if err := l.save(d); err != nil {
		l.takeBack(d)
		return false, l.check(err)
	}
	d.Moves++
	next := &place{dir: mv.To, path: filepath.Join(mv.To.Path, l.id.String()), moves: d.Moves}
	err = mover.Await(func() error {
		if _, err := mv.To.FS.Stat(next.path); !errors.Is(err, fs.ErrNotExist) {
			return errors.Join(fmt.Errorf("%q may be in the way", next.path), err)
		}
		return c.complete(d, v.cuts)
	})
	if err != nil {
		return false, err
	}
	return true, mv.switchOver(d, next, mover)
}

// switchOver commits the move. If it is unknown whether that took effect, the log goes offline
// while both copies are still the same. No repair may then open it again in its old place.
func (mv *Move) switchOver(d *draft, next *place, mover Mover) error {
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
	l.place.Store(next)
	l.move.switching = false
	l.journal, l.syncs.requested = journalState{}, false // the copy has no token, and is synced
	l.segments.set(segments)
	l.segments.swaps++
	if l.jobs.waiting() {
		next.dir.Host.Schedule(Handle{l})
	}
	l.mu.Unlock()
	for _, s := range d.sources {
		s.Retire()
	}
	return nil
}
