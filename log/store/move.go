package store

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/ottla-dev/ottla/log"
)

// ErrUnknownDir means that a path is not one of log.dirs.
var ErrUnknownDir = errors.New("directory is not one of log.dirs")

// Move requests that a partition's log be moved to one of log.dirs in the background, in place of any
// earlier request. rate returns the current limit in bytes a second. If the log does not exist yet, it will
// be created in that directory.
func (s *Store) Move(id log.ID, dir string, rate func() int64) error {
	to, err := s.dirNamed(dir)
	if err != nil {
		return err
	}
	h, exists := s.logs.getOrPrefer(id, to)
	if !exists {
		return nil
	}
	if err := h.MoveTo(&to.Dir, rate); err != nil {
		return err
	}
	s.dirOf(h).moveWanted.Notify()
	return nil
}

// CheckDir fails unless dir is one of log.dirs, and works.
func (s *Store) CheckDir(dir string) error {
	_, err := s.dirNamed(dir)
	return err
}

// dirNamed finds a directory by any absolute spelling of its path. It also returns the directory's error,
// if that has failed.
func (s *Store) dirNamed(path string) (*directory, error) {
	for _, d := range s.dirs {
		if filepath.IsAbs(path) && samePath(d.Path, path) {
			return d, d.Err()
		}
	}
	return nil, ErrUnknownDir
}

// serveMoves moves logs out of the directory, one at a time.
func (d *directory) serveMoves(ctx context.Context) {
	for {
		select {
		case <-d.moveWanted:
		case <-ctx.Done():
			return
		}
		logs := d.logs()
		slices.SortFunc(logs, func(a, b log.Handle) int { return a.ID().Compare(b.ID()) })
		for _, h := range logs {
			if move := h.WantedMove(); move != nil && ctx.Err() == nil {
				d.moveOut(ctx, h, move)
			}
		}
	}
}

func (d *directory) moveOut(ctx context.Context, h log.Handle, move *log.Move) {
	s, id := d.store, h.ID()
	to := dirAt(s.dirs, move.To.Path)
	m := &mover{
		ctx: ctx, id: id, from: d, to: to, path: to.taggedPath(id, futureSuffix),
		rate: move.Rate, pacer: pacer{limiter: s.moveRate},
	}
	logger := s.logger.With("topic", id.Topic, "partition", id.Partition, "from", d.Path, "to", to.Path)
	err := move.Run(m.path, m)
	if !m.committing {
		to.addTrash(m.path, 0)
	}
	if err == nil {
		to.receive(h)
		to.moveWanted.Notify() // the next move may have been asked for during the switch
		to.callbacks.push(func() { s.opts.OnMoved(h.Log) })
		logger.Info("moved the log")
		err = d.discardLeftBehind(nameOf(id))
	}
	if err != nil && !errors.Is(err, log.ErrLogChanged) && ctx.Err() == nil {
		logger.Error("cannot move the log", "err", err)
		d.probe()
		to.probe()
	}
}

// A mover is the [log.Mover] of one move.
type mover struct {
	ctx      context.Context
	id       log.ID
	from, to *directory
	path     string // of the copy, until it takes the log's name
	rate     func() int64
	pacer    pacer

	// committing means that Commit has been called. The copy may then become the log even after Commit has
	// stopped waiting, so its files may be removed only once the renaming has failed.
	committing bool
}

func (m *mover) Prepare() error {
	if err := m.to.discardLeftBehind(nameOf(m.id)); err != nil {
		return err
	}
	return m.to.FS.MkdirAll(m.path)
}

func (m *mover) Pace(bytes int) error {
	m.pacer.setRate(m.rate())
	return m.pacer.wait(m.ctx, bytes)
}

func (m *mover) Await(work func() error) error { return m.to.await(context.Background(), work) }

func (m *mover) Commit() error {
	to := m.to
	m.committing = true
	err := m.Await(func() error {
		to.renaming.Lock()
		defer to.renaming.Unlock()
		if err := to.FS.Rename(m.path, to.pathOf(m.id)); err != nil {
			to.addTrash(m.path, 0)
			return err
		}
		return to.FS.SyncDir(to.Path)
	})
	if err != nil {
		to.leftovers.addLeftBehind(m.id)
		return err
	}
	m.from.leftovers.addLeftBehind(m.id)
	to.store.logs.countMove(m.from, to)
	return nil
}

// discardLeftBehind discards the unused copy that a move has left under a name, if there is one.
func (d *directory) discardLeftBehind(name partitionName) error {
	if !d.leftovers.keepsLeftBehind(name) {
		return nil
	}
	d.renaming.Lock()
	defer d.renaming.Unlock()
	id, still := d.leftovers.leftBehindAs(name)
	if !still {
		return nil
	}
	if err := d.discardCopy(d.pathOf(id), id); err != nil {
		return err
	}
	d.leftovers.forgetLeftBehind(name)
	return nil
}
