package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/internal/checkpoint"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol"
)

// A location is a partition's directory that a start has found. Its topic id may not have been read yet.
type location struct {
	dir *directory
	id  log.ID
}

func (at location) path() string { return at.dir.pathOf(at.id) }

// A duplicate is one of two directories for the same partition.
type duplicate struct {
	location
	checkpoint.Checkpoint
	saved bool // it has a checkpoint
	blank bool // it has neither a checkpoint nor records
	// The base and size of its last data file.
	lastBase, lastSize int64
}

func (at location) inspect() (duplicate, error) {
	d := duplicate{location: at, blank: true}
	if c, _, err := checkpoint.Read(at.dir.FS, at.path()); err == nil {
		d.Checkpoint, d.saved, d.blank = *c, true, false
	} else if !vfs.IsLost(err) {
		return d, err
	}
	entries, err := at.dir.FS.ReadDir(at.path())
	for _, entry := range entries {
		base, suffix, ok := segment.ParseName(entry.Name())
		if !ok || suffix != segment.LogSuffix {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			return d, err
		}
		d.blank = d.blank && info.Size() == 0
		if base >= d.lastBase {
			d.lastBase, d.lastSize = base, info.Size()
		}
	}
	return d, err
}

// movedFrom reports whether d is the copy that a move made of other. It is false if other is longer: the
// broker has then gone on appending to other while the directory of d was unavailable.
func (d duplicate) movedFrom(other duplicate) bool {
	sameLog := d.saved && other.saved && d.TopicID == other.TopicID && d.Remade == other.Remade
	length := cmp.Or(cmp.Compare(d.lastBase, other.lastBase), cmp.Compare(d.lastSize, other.lastSize))
	return sameLog && d.Moves > other.Moves && length >= 0
}

// supersedes reports whether d is to be kept and other given up: d was moved from other, d was created
// later, or other is empty.
func (d duplicate) supersedes(other duplicate) bool {
	return d.movedFrom(other) || d.Remade > other.Remade || other.blank
}

// locate adds a partition's directory to those found. If another log directory has one of the same name, it
// keeps one of the two. That happens in these cases:
//
//   - A crash interrupted a move. The source is deleted.
//   - The log was created again while its first log directory was unavailable, or after a failed attempt.
//     The older one becomes a stray.
//   - The two belong to different topics, one of which was deleted while its log directory was unavailable.
//     One is renamed as a deleted topic's log.
//
// If nothing shows which to keep, the start fails and the operator must choose.
func (l *loader) locate(at location) error {
	name := nameOf(at.id)
	first, twice := l.found[name]
	if !twice {
		l.found[name] = at
		return nil
	}
	kept, errKept := at.inspect()
	other, errOther := first.inspect()
	if err := errors.Join(errKept, errOther); err != nil {
		return err
	}
	if !kept.supersedes(other) {
		kept, other = other, kept
	}
	if id, ok := l.otherTopic(other.location, kept.location); ok {
		l.found[name] = kept.location
		return l.giveDeletedName(other.location, id)
	}
	if !kept.supersedes(other) {
		return fmt.Errorf("partition %q is in both %q and %q: remove one", at.id, first.dir.Path, at.dir.Path)
	}
	l.found[name] = kept.location
	// The kept directory's name must be durable before the other goes. The last process may not have synced
	// it.
	if err := kept.dir.FS.SyncDir(kept.dir.Path); err != nil {
		return err
	}
	if kept.movedFrom(other) {
		return other.dir.discardCopy(other.path(), log.ID{TopicID: kept.TopicID, Partition: at.id.Partition})
	}
	l.markLastStopUnclean()
	return other.dir.makeStray(other.path(), "the partition is also in "+kept.path()+", which is newer")
}

// otherTopic reports whether a and b belong to different topics. If so, it returns the id under which a can
// be kept as a deleted topic's log.
func (l *loader) otherTopic(a, b location) (log.ID, bool) {
	ours, errOurs := log.Identify(&a.dir.Dir, a.id.Topic, a.id.Partition)
	theirs, errTheirs := log.Identify(&b.dir.Dir, b.id.Topic, b.id.Partition)
	if errOurs != nil || errTheirs != nil || ours.ID() == theirs.ID() || l.level() < format.Level2 {
		return log.ID{}, false
	}
	id := log.ID{Topic: protocol.DeletedName(a.id.Topic, ours.ID().TopicID), Partition: a.id.Partition}
	_, err := a.dir.FS.Stat(a.dir.pathOf(id))
	return id, errors.Is(err, fs.ErrNotExist)
}

// giveDeletedName renames a log to the name that it would have as a deleted topic's. The metadata later
// decides whether it is kept, and under which name.
func (l *loader) giveDeletedName(at location, id log.ID) error {
	to := location{at.dir, id}
	if err := at.dir.WithSpare(func() error { return at.dir.FS.Rename(at.path(), to.path()) }); err != nil {
		return err
	}
	l.links[to.path()] = l.links[at.path()]
	return errors.Join(at.dir.FS.SyncDir(at.dir.Path), l.locate(to))
}
