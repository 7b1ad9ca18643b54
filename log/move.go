package log

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// ErrUnknownDir means that a path is not one of log.dirs.
var ErrUnknownDir = errors.New("directory is not one of log.dirs")

const (
	// lastRoundBytes is how little must be left to copy before appends are held for the rest.
	// From the third round on it doubles, up to maxLastRoundBytes, or a busy log would never get there.
	lastRoundBytes    = 4 << 20
	maxLastRoundBytes = 64 << 20
	copyBytes         = 256 << 10
)

// A move copies a log to another directory while the log is in use.
type move struct {
	log  *Log
	to   *logDir
	pace pacer
	path string // of the copy, until it takes the log's name

	cuts      uint64
	copied    map[*segment.Segment]segment.Summary
	size, end atomic.Int64
}

// Move has a partition's log moved to one of log.dirs in the background, at a rate in bytes a second
// that may change. It replaces an earlier move. If there is no log yet, that is where it will be made.
func (m *Manager) Move(id ID, dir string, rate func() int64) error {
	to, err := m.root(dir)
	if err != nil {
		return err
	}
	m.mu.Lock()
	l := m.logs[id.name()]
	if l == nil || l.id != id {
		m.preferred[id.name()] = to
		m.mu.Unlock()
		return nil
	}
	m.mu.Unlock()

	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.err != nil:
		return l.err
	case l.root == to && !l.switching:
		l.move = nil
	case l.move == nil || l.move.to != to:
		l.move = &move{log: l, to: to, pace: pacer{rate: rate}}
		select {
		case m.moveWanted <- struct{}{}:
		default:
		}
	}
	return nil
}

// CheckDir fails unless dir is one of log.dirs, and works.
func (m *Manager) CheckDir(dir string) error {
	_, err := m.root(dir)
	return err
}

func (m *Manager) root(dir string) (*logDir, error) {
	i := slices.IndexFunc(m.roots, func(root *logDir) bool { return filepath.IsAbs(dir) && samePath(root.path, dir) })
	if i < 0 {
		return nil, ErrUnknownDir
	}
	return m.roots[i], m.roots[i].err()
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
	if l.move == nil || l.move.to == l.root {
		return Future{}, false
	}
	return Future{l.move.to.path, l.move.size.Load(), max(0, l.end-max(l.start, l.move.end.Load()))}, true
}

// moveAll serves the moves one at a time, so that they share the rate.
func (m *Manager) moveAll(ctx context.Context) {
	for {
		select {
		case <-m.moveWanted:
		case <-ctx.Done():
			return
		}
		for _, l := range m.Logs() {
			l.mu.Lock()
			mv, from := l.move, l.root
			l.mu.Unlock()
			if mv == nil {
				continue
			}
			var err error
			if mv.to != from {
				err = mv.run(ctx)
			}
			l.mu.Lock()
			if l.move == mv {
				l.move = nil
			}
			l.mu.Unlock()
			if err != nil && !errors.Is(err, errOvertaken) && ctx.Err() == nil {
				l.logger.Error("cannot move the log", "from", from.path, "to", mv.to.path, "err", err)
				m.catalogChanged.Store(true) // which tries the directories
			}
		}
	}
}

func (mv *move) run(ctx context.Context) error {
	l := mv.log
	mv.path = filepath.Join(mv.to.path, markedName(l.id, futureSuffix))
	defer func() { _ = l.home.Load().fsys.RemoveAll(mv.path) }() // or else the next start does
	if err := l.home.Load().fsys.MkdirAll(mv.path); err != nil {
		return err
	}
	for round, allowed := 1, int64(lastRoundBytes); ; round++ {
		l.maintenance.Lock()
		d, err := l.saveCheckpoint()
		cuts := l.cuts // which changes only under the maintenance lock
		l.maintenance.Unlock()
		if err != nil {
			return err
		}
		// Files may go or shrink meanwhile. The next round then no longer asks for them.
		err = mv.copy(d, cuts, func(bytes int) error { return errors.Join(mv.pace.pay(ctx, bytes), mv.wanted()) })
		if v, _ := l.view(ToEnd); err != nil && v.cuts == cuts && !slices.ContainsFunc(d.sources, v.lacks) {
			return err
		}
		if round >= 3 {
			allowed = min(2*allowed, maxLastRoundBytes)
		}
		if done, err := mv.finish(allowed); done || err != nil {
			return err
		}
	}
}

func (v view) lacks(s *segment.Segment) bool { return v.segments[segmentAt(v.segments, s.Base())] != s }

func (mv *move) wanted() error {
	mv.log.mu.Lock()
	defer mv.log.mu.Unlock()
	switch {
	case mv.log.move != mv || errors.Is(mv.log.err, ErrClosed):
		return errOvertaken
	case mv.to.full.Load():
		return fmt.Errorf("%w: the disk of %q is nearly full", ErrExhausted, mv.to.path)
	}
	return mv.log.err
}

// copy durably brings the copy's segments in line with a checkpoint.
func (mv *move) copy(d *draft, cuts uint64, pace func(bytes int) error) error {
	l := mv.log
	if mv.copied == nil {
		mv.copied = map[*segment.Segment]segment.Summary{}
	}
	current := view{segments: d.sources}
	for _, s := range slices.Collect(maps.Keys(mv.copied)) {
		if cuts != mv.cuts || current.lacks(s) {
			delete(mv.copied, s)
			if err := segment.Remove(l.home.Load().fsys, mv.path, s.Base()); err != nil {
				return err
			}
		}
	}
	mv.cuts = cuts
	mv.size.Store(0)
	for i, s := range d.sources {
		have, begun := mv.copied[s]
		want := d.segments[i]
		mv.size.Add(have.Size)
		if have.Verified = want.Verified; !begun || have != want {
			mv.copied[s] = segment.Summary{Size: have.Size} // so that its files are removed in any case
			err := mv.copySegment(want, have.Size, func(bytes int) error { mv.size.Add(int64(bytes)); return pace(bytes) })
			if err != nil {
				return err
			}
			mv.copied[s] = want
		}
		mv.end.Store(want.Next)
	}
	return nil
}

func (mv *move) copySegment(sum segment.Summary, from int64, pace func(bytes int) error) error {
	l := mv.log
	paths := func(suffix string) (string, string) {
		return segment.Path(l.path, sum.Base, suffix), segment.Path(mv.path, sum.Base, suffix)
	}
	source, target := paths(segment.LogSuffix)
	if err := copyRange(l.home.Load().fsys, source, target, from, sum.Size, pace); err != nil {
		return err
	}
	for _, suffix := range []string{segment.IndexSuffix, segment.TimeIndexSuffix, segment.TxnIndexSuffix, segment.SnapshotSuffix} {
		source, target := paths(suffix)
		info, err := l.home.Load().fsys.Stat(source)
		if err == nil {
			err = copyRange(l.home.Load().fsys, source, target, 0, info.Size(), func(int) error { return nil })
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, io.EOF) { // what is wrong gets rebuilt
			return err
		}
	}
	return nil
}

// copyRange durably makes target end with the bytes [from, to) of source.
func copyRange(fsys vfs.FS, source, target string, from, to int64, pace func(bytes int) error) (err error) {
	in, err := fsys.OpenFile(source, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := fsys.OpenFile(target, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	buffer := make([]byte, min(copyBytes, max(0, to-from)))
	for ; from < to; from += int64(len(buffer)) {
		buffer = buffer[:min(int64(len(buffer)), to-from)]
		if n, err := in.ReadAt(buffer, from); n < len(buffer) {
			return err
		}
		if _, err := out.WriteAt(buffer, from); err != nil {
			return err
		}
		if err := pace(len(buffer)); err != nil {
			return err
		}
	}
	return errors.Join(out.Truncate(to), out.Sync())
}

// finish copies the rest and switches over, with appends held, unless more is left than allowed.
func (mv *move) finish(allowed int64) (done bool, err error) {
	l := mv.log
	l.maintenance.Lock()
	defer l.maintenance.Unlock()
	l.writing.Lock()
	defer l.writing.Unlock()
	if err := mv.wanted(); err != nil {
		return false, err
	}
	v, _ := l.view(ToEnd)
	var left int64
	for _, s := range v.segments {
		if left += s.Summary().Size; v.cuts == mv.cuts {
			left -= mv.copied[s].Size
		}
	}
	if left > allowed {
		return false, nil
	}
	d := l.draft()
	if err := l.save(d); err != nil {
		l.takeBack(d)
		return false, l.check(err)
	}
	if err := mv.copy(d, v.cuts, func(int) error { return nil }); err != nil {
		return false, err
	}
	d.Moves++
	home := filepath.Join(mv.to.path, l.id.String())
	if _, err := l.home.Load().fsys.Stat(home); !errors.Is(err, fs.ErrNotExist) {
		return false, errors.Join(fmt.Errorf("%q may be in the way", home), err)
	}
	err = errors.Join(vfs.Replace(l.home.Load().fsys, filepath.Join(mv.path, topicIDFile), topicIDText(l.id.TopicID)),
		vfs.Replace(l.home.Load().fsys, filepath.Join(mv.path, epochFile), d.epochs.text()), d.write(l.home.Load().fsys, mv.path))
	if err != nil {
		return false, err
	}
	return true, mv.switchOver(d, home)
}

// switchOver commits with the rename of the copy: of two directories with one name, a start takes
// the one that has moved more often. If it is unknown whether that took effect, the log goes
// offline while both are still the same.
func (mv *move) switchOver(d *draft, home string) error {
	l, m := mv.log, mv.log.manager
	l.mu.Lock()
	l.switching = true
	l.mu.Unlock()
	err := l.home.Load().fsys.Rename(mv.path, home)
	if err == nil {
		err = l.home.Load().fsys.SyncDir(mv.to.path)
	}
	if err != nil {
		m.noteLeftBehind(l.id, home)
		// The cause is kept as text: if it showed as exhaustion, the log would be mended in its old place.
		return l.fail(errors.New("only a restart can tell which directory has the log now: " + err.Error()))
	}
	var segments []*segment.Segment
	for _, sum := range d.segments {
		segments = append(segments, segment.Open(mv.to.files, home, sum))
	}
	l.mu.Lock()
	from, old := l.root, l.path
	l.root, l.path, l.moves, l.switching = mv.to, home, d.Moves, false
	l.home.Store(mv.to)
	l.setSegmentsLocked(segments)
	l.mu.Unlock()
	for _, s := range d.sources {
		s.Retire()
	}
	m.mu.Lock()
	from.logs--
	mv.to.logs++
	m.mu.Unlock()
	mv.to.notices.add(func() { m.opts.OnMoved(l) })
	l.logger.Info("moved the log", "from", from.path, "to", mv.to.path)
	if err = m.discardCopy(old, l.id); err != nil {
		m.noteLeftBehind(l.id, old)
	}
	return err
}

func (m *Manager) noteLeftBehind(id ID, path string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.leftBehind[id.name()] = path
}

// discardLeftBehind keeps a new log from being taken for the namesake of which a move left a copy.
// In a directory that has failed, supersede does that.
func (m *Manager) discardLeftBehind(id ID) error {
	m.mu.Lock()
	path, found := m.leftBehind[id.name()]
	m.mu.Unlock()
	if !found || !slices.ContainsFunc(m.workingRoots(), func(root *logDir) bool { return samePath(root.path, filepath.Dir(path)) }) {
		return nil
	}
	if err := m.discardCopy(path, id); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.leftBehind, id.name())
	return nil
}

// discardCopy durably gives up a directory whose log has moved on.
func (m *Manager) discardCopy(path string, id ID) error {
	root := filepath.Dir(path)
	trash := filepath.Join(root, markedName(id, futureSuffix)) // which, unlike a deletion, excuses no absence
	if err := m.fsys.Rename(path, trash); err != nil {
		return err
	}
	if err := m.fsys.SyncDir(root); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.trash = append(m.trash, trash)
	m.catalogChanged.Store(true)
	return nil
}
