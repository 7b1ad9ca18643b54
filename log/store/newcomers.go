package store

import (
	"slices"
	"time"

	"github.com/ottla-dev/ottla/log"
)

// newcomerQuiet is how long a newcomer must have stayed the same before it is renamed, which would
// break a copy that is under way.
const newcomerQuiet = 10 * time.Second

// A newcomerWatch sets aside the partition directories that somebody puts into a log directory while
// the broker runs. It belongs to one goroutine of that directory.
//
// It lists the directory only when that has changed. What it cannot read, it looks at again.
type newcomerWatch struct {
	dir      *directory
	modified time.Time // the directory's, at the last look
	settled  bool      // it was listed a whole look after that, so a coarse clock hides no change
	seen     map[partitionName]sighting
}

type sighting struct {
	contents contents
	since    time.Time
}

// contents sums up a directory's files.
type contents struct {
	files           int
	bytes, modified int64
}

func (w *newcomerWatch) look() {
	d := w.dir
	if d.Err() != nil {
		return
	}
	info, err := d.FS.Stat(d.Path)
	if err != nil {
		return
	}
	unchanged := info.ModTime().Equal(w.modified)
	if unchanged && w.settled {
		return
	}
	entries, err := d.FS.ReadDir(d.Path)
	w.modified, w.settled = info.ModTime(), unchanged && err == nil
	before := w.seen
	w.seen = map[partitionName]sighting{}
	for _, entry := range entries {
		id, ok := d.store.start.dirs.partitionIn(d.Path, entry)
		if !ok || d.hasLogNamed(id) {
			continue
		}
		w.settled = false
		if err := w.follow(id, before[nameOf(id)]); err != nil {
			d.complaints.newcomer.Do(func() {
				d.Logger.Warn("cannot set an unknown directory aside", "dir", d.pathOf(id), "err", err)
			})
		}
	}
}

// follow takes one look at a directory that had no log, and sets it aside once it has been quiet.
func (w *newcomerWatch) follow(id log.ID, last sighting) error {
	d, name := w.dir, nameOf(id)
	if _, err := d.store.logs.claim(name); err != nil {
		return nil // the store is closing
	}
	defer d.store.logs.unclaim(name)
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
		last = sighting{contents: found, since: time.Now()}
	case time.Since(last.since) >= newcomerQuiet:
		return d.setAside(d.pathOf(id), "it was put here while the broker ran")
	}
	w.seen[name] = last
	return nil
}

func (d *directory) hasLogNamed(id log.ID) bool {
	h := d.store.logs.named(nameOf(id))
	return h.Log != nil && d.holds(h)
}

// mayOwn reports whether the store may have a use for a partition's directory. That includes a backup
// of a log that is missing or offline, which the next start has to judge.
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

// contentsOf leaves out the files that hold nothing which anybody could miss.
func (d *directory) contentsOf(id log.ID) (sum contents, _ error) {
	entries, err := d.FS.ReadDir(d.pathOf(id))
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			return sum, err
		}
		if !log.HoldsNothing(info) {
			sum = contents{sum.files + 1, sum.bytes + info.Size(), max(sum.modified, info.ModTime().UnixNano())}
		}
	}
	return sum, err
}
