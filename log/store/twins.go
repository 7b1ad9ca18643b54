package store

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/internal/catalog"
)

// separateTwins leaves one directory for each log. It has two under different names if a backup was
// restored beside a deleted topic, or if a topic was deleted while its log moved between disks.
func (l *loader) separateTwins() error {
	families := map[Family][]location{}
	for _, at := range slices.SortedFunc(maps.Values(l.found), func(a, b location) int { return a.id.Compare(b.id) }) {
		families[FamilyOf(at.id)] = append(families[FamilyOf(at.id)], at)
	}
	for _, family := range families {
		if len(family) > 1 {
			if err := l.separateIn(family); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *loader) separateIn(family []location) error {
	seen := map[identity]location{}
	for _, at := range family {
		recovery, err := log.Identify(&at.dir.Dir, at.id.Topic, at.id.Partition)
		if err != nil {
			continue // its recovery meets the same
		}
		at.id = recovery.ID()
		if twin, ok := seen[identityOf(at.id)]; ok {
			at, err = l.keepOneOf(twin, at)
			if err != nil {
				return err
			}
		}
		seen[identityOf(at.id)] = at
	}
	return nil
}

func (l *loader) keepOneOf(a, b location) (location, error) {
	kept, errKept := a.inspect()
	other, errOther := b.inspect()
	if err := errors.Join(errKept, errOther); err != nil {
		return location{}, err
	}
	if l.compareTwins(kept, other) < 0 {
		kept, other = other, kept
	}
	delete(l.found, nameOf(other.id))
	if err := kept.dir.FS.SyncDir(kept.dir.Path); err != nil { // the last process may not have
		return location{}, err
	}
	if !l.listed[kept.id] || l.listed[other.id] {
		l.distrustLastStop()
	}
	return kept.location, other.dir.setAside(other.path(), "the broker has the same log in "+kept.path())
}

// compareTwins is positive if a is the one that the broker used last.
func (l *loader) compareTwins(a, b duplicate) int {
	rank := func(better bool) int {
		if better {
			return 1
		}
		return 0
	}
	listed := cmp.Compare(rank(l.listed[a.id]), rank(l.listed[b.id]))
	longer := cmp.Or(cmp.Compare(a.lastBase, b.lastBase), cmp.Compare(a.lastSize, b.lastSize))
	usedLast := cmp.Or(listed, longer)
	if l.start.previousEpoch == catalog.Unclean { // so the catalog may lack the last renaming
		usedLast = cmp.Or(longer, listed)
	}
	return cmp.Or(
		cmp.Compare(a.Remade, b.Remade),
		cmp.Compare(rank(a.movedFrom(b)), rank(b.movedFrom(a))),
		usedLast,
		cmp.Compare(rank(!l.links[a.path()]), rank(!l.links[b.path()])))
}

// wasListed reports whether a catalog has a log, perhaps under the name that it had until a crash.
func (l *loader) wasListed(id log.ID) bool { return l.listedIdentities[identityOf(id)] }

func (l *loader) indexListed() {
	l.listedIdentities = make(map[identity]bool, len(l.listed))
	for id := range l.listed {
		l.listedIdentities[identityOf(id)] = true
	}
}

// noteAppeared finds the logs with records that the last process cannot have had. After a clean stop
// the catalog lists all of those. After a crash only a log that it had just deleted is certain.
func (l *loader) noteAppeared(stoppedCleanly bool) {
	l.start.appeared = map[log.ID]bool{}
	for _, h := range l.logs.all() {
		id := h.ID()
		if (stoppedCleanly || l.trashed[withoutName(id)]) && !l.wasListed(id) && !h.Partial() && h.Size() > 0 {
			l.start.appeared[id] = true
		}
	}
}
