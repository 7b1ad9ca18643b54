package store

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/internal/catalog"
)

// resolveTwoNames handles a log that has two directories under different names, and keeps one of them. The
// other becomes a stray.
//
// Deleting a topic renames its logs. So a log can have two names if a backup was restored beside a deleted
// topic, or if the topic was deleted while its log was moving between disks. Two directories of the same
// name are handled by locate.
func (l *loader) resolveTwoNames() error {
	families := map[Family][]location{}
	for _, at := range slices.SortedFunc(maps.Values(l.found), func(a, b location) int { return a.id.Compare(b.id) }) {
		families[FamilyOf(at.id)] = append(families[FamilyOf(at.id)], at)
	}
	for _, family := range families {
		if len(family) > 1 {
			if err := l.resolveTwoNamesIn(family); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *loader) resolveTwoNamesIn(family []location) error {
	seen := map[identity]location{}
	for _, at := range family {
		recovery, err := log.Identify(&at.dir.Dir, at.id.Topic, at.id.Partition)
		if err != nil {
			continue // the log's recovery will meet the same error
		}
		at.id = recovery.ID()
		if other, ok := seen[identityOf(at.id)]; ok {
			at, err = l.keepOneOf(other, at)
			if err != nil {
				return err
			}
		}
		seen[identityOf(at.id)] = at
	}
	return nil
}

// keepOneOf returns the directory that the broker used last, and makes the other a stray.
func (l *loader) keepOneOf(a, b location) (location, error) {
	kept, errKept := a.inspect()
	other, errOther := b.inspect()
	if err := errors.Join(errKept, errOther); err != nil {
		return location{}, err
	}
	if l.compareLastUse(kept, other) < 0 {
		kept, other = other, kept
	}
	delete(l.found, nameOf(other.id))
	// The kept directory's name must be durable before the other goes. The last process may not have synced
	// it.
	if err := kept.dir.FS.SyncDir(kept.dir.Path); err != nil {
		return location{}, err
	}
	// The stop still counts as clean only if the catalog lists the kept name and not the other.
	if !l.listed[kept.id] || l.listed[other.id] {
		l.markLastStopUnclean()
	}
	return kept.location, other.dir.makeStray(other.path(), "the broker has the same log in "+kept.path())
}

// compareLastUse is positive if the broker used a more recently than b. The first of these that differs
// decides:
//
//  1. Which was created later, in place of a log in an unavailable directory.
//  2. Which is the copy that a move made of the other.
//  3. Which the catalog lists, and then which is longer. After a crash the length comes first, because the
//     catalog may lack the last renaming.
//  4. Which is a real directory, and not a symbolic link.
func (l *loader) compareLastUse(a, b duplicate) int {
	rank := func(better bool) int {
		if better {
			return 1
		}
		return 0
	}
	listed := cmp.Compare(rank(l.listed[a.id]), rank(l.listed[b.id]))
	longer := cmp.Or(cmp.Compare(a.lastBase, b.lastBase), cmp.Compare(a.lastSize, b.lastSize))
	usedLast := cmp.Or(listed, longer)
	if l.start.previousEpoch == catalog.Unclean {
		usedLast = cmp.Or(longer, listed)
	}
	return cmp.Or(
		cmp.Compare(a.Remade, b.Remade),
		cmp.Compare(rank(a.movedFrom(b)), rank(b.movedFrom(a))),
		usedLast,
		cmp.Compare(rank(!l.links[a.path()]), rank(!l.links[b.path()])))
}

// wasListed reports whether a catalog lists a log, under this name or under the one that it had before its
// topic was deleted or undeleted.
func (l *loader) wasListed(id log.ID) bool { return l.listedIdentities[identityOf(id)] }

func (l *loader) indexListed() {
	l.listedIdentities = make(map[identity]bool, len(l.listed))
	for id := range l.listed {
		l.listedIdentities[identityOf(id)] = true
	}
}

// noteAppeared finds the logs with records that the last process cannot have had: see [Store.Appeared].
// After a clean stop, that is any such log that the catalog does not list. After a crash the catalog may be
// behind, so only a log that also has a "-delete" directory counts.
func (l *loader) noteAppeared(stoppedCleanly bool) {
	l.start.appeared = map[log.ID]bool{}
	for _, h := range l.logs.all() {
		id := h.ID()
		if (stoppedCleanly || l.trashed[withoutName(id)]) && !l.wasListed(id) && !h.Partial() && h.Size() > 0 {
			l.start.appeared[id] = true
		}
	}
}
