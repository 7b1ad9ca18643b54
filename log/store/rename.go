package store

import (
	"strings"

	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol"
)

// A Family is the partitions whose logs may compete for one directory name. They have the same partition
// number, and their topics have or had the same name, ignoring case. The logs of one family are created,
// renamed and deleted one at a time.
type Family struct {
	stem      string
	partition int32
}

// FamilyOf returns the family of a log.
func FamilyOf(id log.ID) Family { return nameOf(id).family() }

func (name partitionName) family() Family {
	return Family{strings.ToLower(protocol.NameStem(name.topic)), name.partition}
}

// An identity is the part of an ID that stays the same when its topic is deleted or undeleted, both of
// which rename the topic.
type identity struct {
	Family
	topicID protocol.TopicID
}

func identityOf(id log.ID) identity { return identity{FamilyOf(id), id.TopicID} }

// Find is Get for a log that may still have the name from before its topic was deleted or undeleted.
func (s *Store) Find(id log.ID) *log.Log { return s.logs.find(id).Log }

// Rename gives a log, if it exists, the name that its topic has now. It also releases a reservation of
// DirFor. The log is closed and reopened even if the renaming fails, and Find returns the new Log.
func (s *Store) Rename(id log.ID, topic string) error {
	h, err := s.logs.lockName(nameOf(id))
	if err != nil {
		return err
	}
	defer s.logs.unlockName(nameOf(id))
	s.logs.release(id)
	if h.Log == nil || h.ID() != id {
		return nil
	}
	return s.rename(h, topic)
}

// rename is Rename for a caller that holds lockName.
func (s *Store) rename(h log.Handle, topic string) error {
	from := h.ID()
	to := log.ID{Topic: topic, TopicID: from.TopicID, Partition: from.Partition}
	if err := s.freeName(to); err != nil {
		return err
	}
	entered := s.dirOf(h)
	if err := s.logs.enter(entered); err != nil {
		return err
	}
	defer entered.work.Done()
	suspended := h.Suspend()
	d := s.dirOf(h) // a move may have ended meanwhile
	if err := d.renameLog(from, to); err != nil {
		d.probe()
		s.add(suspended.Resume(&d.Dir, from))
		return err
	}
	next := suspended.Resume(&d.Dir, to)
	// Until this is durable, a power cut could give the directory its old name back beside a new log.
	if d.Err() == nil {
		if err := d.FS.SyncDir(d.Path); err != nil {
			next.Fail(err)
		}
	}
	s.logs.replace(h, next)
	s.recatalog(from)
	s.add(next)
	return nil
}

// renameLog renames a log's directory. In a failed log directory it does nothing, and the next start finds
// the log by its topic id.
func (d *directory) renameLog(from, to log.ID) error {
	if d.Err() != nil {
		return nil
	}
	if err := d.clearPathFor(to); err != nil {
		return err
	}
	if err := d.removeIfBlank(to); err != nil {
		return err
	}
	return d.WithSpare(func() error { return d.FS.Rename(d.pathOf(from), d.pathOf(to)) })
}

// freeName renames another topic's log that still has the name of id, because an earlier renaming or
// deletion of it failed. That log gets the name of a deleted topic and is kept, since only the metadata
// knows whether it may be deleted.
func (s *Store) freeName(id log.ID) error {
	holder := s.logs.holderOf(nameOf(id))
	if holder.Log == nil || holder.ID() == id {
		return nil
	}
	return s.rename(holder, protocol.DeletedName(id.Topic, holder.ID().TopicID))
}

func (r *registry) find(id log.ID) log.Handle {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.findLocked(id)
}

func (r *registry) findLocked(id log.ID) log.Handle {
	if name, ok := r.names[identityOf(id)]; ok {
		return r.logs[name]
	}
	return log.Handle{}
}

func (r *registry) holderOf(name partitionName) log.Handle {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.logs[name]
}

// replace is remove and put in one step, so that nobody takes the log for missing in between.
func (r *registry) replace(closed, next log.Handle) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.removeLocked(closed)
	r.putLocked(next)
}
