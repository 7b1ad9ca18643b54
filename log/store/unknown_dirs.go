package store

import (
	"slices"
	"time"

	"github.com/ottla-dev/ottla/log"
)

// unknownDirQuietTime is how long an unknown directory must stay unchanged before it is renamed. Renaming
// it sooner would break a copy that is under way.
const unknownDirQuietTime = 10 * time.Second

// An unknownDirWatch makes strays of the partition directories that somebody puts into a log directory
// while the broker runs. One goroutine of that directory owns it.
//
// It lists the log directory only when the modification time has changed. What it cannot read, it tries
// again at the next look.
type unknownDirWatch struct {
	dir      *directory
	modified time.Time // the log directory's modification time at the last look
	// upToDate means that two looks in a row saw the same modification time, and that the second found
	// nothing unknown. One look is not enough, because a coarse clock can give a later change the same
	// time.
	upToDate bool
	seen     map[partitionName]observation
}

// An observation is the contents of an unknown directory, and since when they have been unchanged.
type observation struct {
	contents contents
	since    time.Time
}

// contents sums up a directory's files.
type contents struct {
	files           int
	bytes, modified int64
}

func (w *unknownDirWatch) look() {
	d := w.dir
	if d.Err() != nil {
		return
	}
	info, err := d.FS.Stat(d.Path)
	if err != nil {
		return
	}
	unchanged := info.ModTime().Equal(w.modified)
	if unchanged && w.upToDate {
		return
	}
	entries, err := d.FS.ReadDir(d.Path)
	w.modified = info.ModTime()
	w.upToDate = unchanged && err == nil
	before := w.seen
	w.seen = map[partitionName]observation{}
	for _, entry := range entries {
		id, ok := d.store.start.dirs.partitionIn(d.Path, entry)
		if !ok || d.hasLogNamed(id) {
			continue
		}
		w.upToDate = false
		if err := w.follow(id, before[nameOf(id)]); err != nil {
			d.logLimits.unknownDir.Do(func() {
				d.Logger.Warn("cannot set an unknown directory aside", "dir", d.pathOf(id), "err", err)
			})
		}
	}
}

// follow checks a directory that has no log, and makes it a stray once it has been unchanged for long
// enough.
func (w *unknownDirWatch) follow(id log.ID, last observation) error {
	d, name := w.dir, nameOf(id)
	if _, err := d.store.logs.lockName(name); err != nil {
		return nil // the store is closing
	}
	defer d.store.logs.unlockName(name)
	d.renaming.Lock()
	defer d.renaming.Unlock()
	if d.mayOwn(id) {
		return nil
	}
	found, err := d.contentsOf(id)
	switch {
	case err != nil || found.files == 0:
		return nil // it may just have gone
	case found != last.contents:
		last = observation{contents: found, since: time.Now()}
	case time.Since(last.since) >= unknownDirQuietTime:
		return d.makeStray(d.pathOf(id), "it was put here while the broker ran")
	}
	w.seen[name] = last
	return nil
}

func (d *directory) hasLogNamed(id log.ID) bool {
	h := d.store.logs.named(nameOf(id))
	return h.Log != nil && d.holds(h)
}

// mayOwn reports whether the store may have a use for a partition's directory. That includes what may be a
// backup of a missing or offline log, which is left for the next start.
func (d *directory) mayOwn(id log.ID) bool {
	related := func(other log.ID) bool { return FamilyOf(other) == FamilyOf(id) }
	offline := func(h log.Handle) bool { return related(h.ID()) && h.Health() != log.Healthy }
	if d.hasLogNamed(id) || d.leftovers.keepsLeftBehind(nameOf(id)) ||
		slices.ContainsFunc(d.store.Missing(), related) || slices.ContainsFunc(d.store.logs.all(), offline) {
		return true
	}
	_, shared := d.sharesDirectory(id)
	return shared
}

// contentsOf sums up the files in a partition's directory, except the disposable ones.
func (d *directory) contentsOf(id log.ID) (sum contents, _ error) {
	entries, err := d.FS.ReadDir(d.pathOf(id))
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			return sum, err
		}
		if !log.IsDisposable(info) {
			sum = contents{sum.files + 1, sum.bytes + info.Size(), max(sum.modified, info.ModTime().UnixNano())}
		}
	}
	return sum, err
}
