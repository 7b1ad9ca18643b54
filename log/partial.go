package log

import (
	"errors"
	"io/fs"
	"sync/atomic"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/vfs"
)

const (
	// partialFile makes a log partial by existing, whatever it contains. It is separate from the checkpoint
	// so that it outlives a lost checkpoint, and can be added to a log that is offline.
	partialFile    = "ottla.partial"
	partialVersion = 1
)

// partialState says whether a log is partial: see [Log.Partial].
//
// Either of two things on disk makes a log partial: its own file ottla.partial, and the old copy that the
// store keeps beside it. The first release knows only the old copy, and would complete the log without
// removing the file. So the file is written only from format level 2 on.
//
// The file changes under the log's maintenance lock.
type partialState struct {
	partial atomic.Bool
	hasFile atomic.Bool // ottla.partial exists
	// completing is set once the log has all its records, so that the file is not written again.
	completing atomic.Bool
}

// needsFile reports whether the log should have the file and does not.
func (m *partialState) needsFile(p *partitionDir) bool {
	return m.partial.Load() && !m.hasFile.Load() && !m.completing.Load() && p.logDir.Host.Level() >= format.Level2
}

// load makes the log partial if it has the file.
func (m *partialState) load(p *partitionDir) error {
	_, err := p.logDir.FS.Stat(p.file(partialFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	m.partial.Store(true)
	m.hasFile.Store(true)
	return nil
}

// save writes the file if it is needed.
func (m *partialState) save(p *partitionDir) error {
	if !m.needsFile(p) {
		return nil
	}
	err := writePartialFile(p)
	m.hasFile.Store(err == nil)
	return err
}

func writePartialFile(p *partitionDir) error {
	return vfs.WriteVersioned(p.logDir.FS, p.file(partialFile), partialVersion, nil)
}

func removePartialFile(p *partitionDir) error {
	if err := p.logDir.FS.Remove(p.file(partialFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Partial reports whether the log is a fresh copy that replaces a damaged or lost one, and has not caught
// up yet. It lacks records that this broker once had, so it must not be elected. It takes no lock.
func (l *Log) Partial() bool { return l.partial.partial.Load() }

// savePartialFile writes the file for a partial log that was created before the format level rose to 2.
func (h Handle) savePartialFile() error {
	h.maintenance.Lock()
	defer h.maintenance.Unlock()
	if h.Health() == Closed {
		return nil // the directory may be another log's by now
	}
	err := h.partial.save(h.partitionDir.Load())
	if err != nil {
		h.host().SweepAt(0) // the next sweep tries again
	}
	return err
}

// Complete durably makes a partial log an ordinary one. The caller must have synced the log.
//
// It removes ottla.partial before it calls discardOldCopy. An interruption then leaves the old copy, and a
// comparison with that can show again that the log is complete.
func (h Handle) Complete(discardOldCopy func() error) error {
	if err := h.beginCompletion(); err != nil {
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

func (h Handle) beginCompletion() error {
	h.maintenance.Lock()
	defer h.maintenance.Unlock()
	if err := h.Err(); err != nil {
		return err
	}
	p := h.partitionDir.Load()
	h.partial.completing.Store(true)
	h.partial.hasFile.Store(false)
	return errors.Join(removePartialFile(p), p.syncDir())
}
