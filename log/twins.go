package log

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/ottla-dev/ottla/log/internal/segment"
)

// A place is a partition's directory. The topic id is yet unknown.
type place struct {
	root *logDir
	id   ID
}

func (p place) path() string { return filepath.Join(p.root.path, p.id.String()) }

// supersede durably marks a new log as the successor of any namesake in a directory that has failed,
// and may come back.
func (l *Log) supersede() error {
	l.remade = nowMillis()
	l.maintenance.Lock()
	err := l.checkpoint()
	l.maintenance.Unlock()
	if err != nil {
		l.close()
	}
	return err
}

// A twin is one of two directories for the same partition.
type twin struct {
	place
	checkpointHeader
	saved bool // it has a checkpoint
	blank bool // it has neither that nor records
	// The base and size of its last data file.
	lastBase, lastSize int64
}

func (m *Manager) inspect(p place) (twin, error) {
	t := twin{place: p, blank: true}
	if c, err := readCheckpoint(m.fsys, p.path()); err == nil {
		t.checkpointHeader, t.saved, t.blank = c.checkpointHeader, true, false
	} else if !isLost(err) {
		return t, err
	}
	entries, err := m.fsys.ReadDir(p.path())
	for _, entry := range entries {
		base, suffix, ok := segment.ParseName(entry.Name())
		if !ok || suffix != segment.LogSuffix {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			return t, err
		}
		if t.blank = t.blank && info.Size() == 0; base >= t.lastBase {
			t.lastBase, t.lastSize = base, info.Size()
		}
	}
	return t, err
}

// movedFrom is false if the other has grown beyond this one, as it does while this one is out of reach.
func (t twin) movedFrom(other twin) bool {
	return t.saved && other.saved && t.TopicID == other.TopicID && t.Remade == other.Remade && t.Moves > other.Moves &&
		cmp.Or(cmp.Compare(t.lastBase, other.lastBase), cmp.Compare(t.lastSize, other.lastSize)) >= 0
}

func (t twin) outranks(other twin) bool {
	return t.movedFrom(other) || t.Remade > other.Remade || other.blank
}

// locate adds a partition to those found. One that is there twice was in the middle of a move, was
// made again while its directory was out of reach, or could not be made at the first try.
func (m *Manager) locate(found map[partitionName]place, p place) error {
	first, twice := found[p.id.name()]
	if found[p.id.name()] = p; !twice {
		return nil
	}
	kept, errKept := m.inspect(p)
	other, errOther := m.inspect(first)
	if err := errors.Join(errKept, errOther); err != nil {
		return err
	}
	if !kept.outranks(other) {
		kept, other = other, kept
	}
	if !kept.outranks(other) {
		return fmt.Errorf("partition %q is in both %q and %q: remove one", p.id, first.root.path, p.root.path)
	}
	found[p.id.name()] = kept.place
	if err := m.fsys.SyncDir(kept.root.path); err != nil { // the last process may not have
		return err
	}
	if kept.movedFrom(other) {
		return m.discardCopy(other.path(), ID{TopicID: kept.TopicID, Partition: p.id.Partition})
	}
	aside := filepath.Join(other.root.path, asideName(p.id.String(), straySuffix))
	m.logger.Warn("a partition is in two directories, and the one that is out of date is moved aside",
		"kept", kept.path(), "from", other.path(), "to", aside)
	m.previousEpoch = unclean
	if err := m.fsys.Rename(other.path(), aside); err != nil {
		return err
	}
	return m.fsys.SyncDir(other.root.path)
}
