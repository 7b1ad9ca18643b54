package metacache

import (
	"iter"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol"
)

// The methods in this file are what the coordinators ask of the metadata.

// Lookup finds a topic by its name.
func (c *Cache) Lookup(name string) (id protocol.TopicID, partitions int32, ok bool) {
	if topic := c.Image().Topic(name); topic != nil {
		return topic.ID, topic.PartitionCount(), true
	}
	return id, 0, false
}

// Name finds a topic by its id.
func (c *Cache) Name(id protocol.TopicID) (string, bool) {
	if topic := c.Image().TopicByID(id); topic != nil {
		return topic.Name, true
	}
	return "", false
}

// Level is the cluster's format level.
func (c *Cache) Level() format.Level { return c.Image().Level() }

// Version rises with every change of the metadata.
func (c *Cache) Version() uint64 { return c.Image().Index() }

// Names yields the topics in order.
func (c *Cache) Names() iter.Seq[string] {
	return func(yield func(string) bool) {
		for topic := range c.Image().Topics() {
			if !yield(topic.Name) {
				return
			}
		}
	}
}

// Group returns the settings in effect for a group.
func (c *Cache) Group(id string) config.Group {
	current := c.current.Load()
	return current.config.Group(current.image.GroupSettings(id))
}

// Stored finds a topic by its id, even one that was deleted and is kept for undeletion. The name is the one
// that clients gave it, or "" if there is no such topic.
func (c *Cache) Stored(id protocol.TopicID) (name string, deleted bool) {
	switch topic := c.Image().StoredTopic(id); {
	case topic == nil:
		return "", false
	case topic.Deleted():
		return topic.Deletion.Name, true
	default:
		return topic.Name, false
	}
}

// LastDeleted finds the latest of the deleted topics that had a name.
func (c *Cache) LastDeleted(name string) (id protocol.TopicID, ok bool) {
	for _, topic := range c.Image().DeletedTopicsNamed(name) {
		id, ok = topic.ID, true
	}
	return id, ok
}

// Returning returns the id of the topic with this name, or else of the deleted topic that is about to be
// undeleted under it. The id is zero if there is neither.
func (c *Cache) Returning(name string) (id protocol.TopicID) {
	image := c.Image()
	if topic := image.Topic(name); topic != nil {
		return topic.ID
	}
	for _, topic := range image.DeletedTopicsNamed(name) {
		if topic.Deletion.Returning {
			return topic.ID
		}
	}
	return id
}
