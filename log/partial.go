package log

import (
	"errors"
	"io/fs"
	"sync/atomic"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/vfs"
)

const (
	// partialFile marks a log as partial by being there, whatever it holds. It is a file of its own,
	// so that it outlives a lost checkpoint, and can be added to a log that is offline.
	partialFile    = "ottla.partial"
	partialVersion = 1
)

// A partialMark says whether a log is a copy that is not complete yet.
//
// Two things on disk make a log partial, and either is enough: its own mark, and the old copy that
// the store keeps beside it. The first release knows only the old copy, and would complete the log
// without removing a mark, so the mark is written only from format level 2 on.
//
// The file changes under the log's maintenance lock.
type partialMark struct {
	partial atomic.Bool
	marked  atomic.Bool // the file is there
	// completing is set once the log has all its records, and needs the mark no more.
	completing atomic.Bool
}

// owed reports that the log should have the mark, and does not.
func (m *partialMark) owed(p *place) bool {
	return m.partial.Load() && !m.marked.Load() && !m.completing.Load() && p.dir.Host.Level() >= format.Level2
}

// load looks for the mark.
func (m *partialMark) load(p *place) error {
	_, err := p.dir.FS.Stat(p.file(partialFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	m.partial.Store(true)
	m.marked.Store(true)
	return nil
}

// save writes the mark if it is owed.
func (m *partialMark) save(p *place) error {
	if !m.owed(p) {
		return nil
	}
	err := writePartialMark(p)
	m.marked.Store(err == nil)
	return err
}

func writePartialMark(p *place) error {
	return vfs.WriteVersioned(p.dir.FS, p.file(partialFile), partialVersion, nil)
}

func removePartialMark(p *place) error {
	if err := p.dir.FS.Remove(p.file(partialFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Partial reports that the log is a fresh copy which replaces a damaged one, and is not complete
// yet. It lacks records that this broker once had, so it must never be elected. It takes no lock.
func (l *Log) Partial() bool { return l.partial.partial.Load() }

// markPartial gives the mark to a log that was made before the level rose.
func (h Handle) markPartial() error {
	h.maintenance.Lock()
	defer h.maintenance.Unlock()
	if h.Health() == Closed {
		return nil // the directory may be another log's by now
	}
	err := h.partial.save(h.place.Load())
	if err != nil {
		h.host().SweepAt(0) // which tries again
	}
	return err
}

// Complete durably ends the log's being Partial. The caller has synced the log. The mark goes before
// discardOldCopy is called, so that an interruption leaves the old copy, by which the log can be judged
// complete again.
func (h Handle) Complete(discardOldCopy func() error) error {
	if err := h.unmark(); err != nil {
		return err
	}
	if err := discardOldCopy(); err != nil {
		return err
	}
	h.partial.partial.Store(false)
	return nil
}

// Completing reports that Complete has been called, so the log has its records even if it is Partial.
func (h Handle) Completing() bool { return h.partial.completing.Load() }

func (h Handle) unmark() error {
	h.maintenance.Lock()
	defer h.maintenance.Unlock()
	if err := h.Err(); err != nil {
		return err
	}
	p := h.place.Load()
	h.partial.completing.Store(true)
	h.partial.marked.Store(false)
	return errors.Join(removePartialMark(p), p.syncNames())
}
