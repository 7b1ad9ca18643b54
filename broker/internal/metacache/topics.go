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
