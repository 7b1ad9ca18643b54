package node

import (
	"iter"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/config"
)

// topics shows the coordinator metadata that is never older than what it is told to act on.
type topics struct{ replicas *replica.Manager }

func (t topics) Lookup(name string) (id protocol.TopicID, partitions int32, ok bool) {
	if topic := t.replicas.Announced().Topic(name); topic != nil {
		return topic.ID, topic.PartitionCount(), true
	}
	return id, 0, false
}

func (t topics) Name(id protocol.TopicID) (string, bool) {
	if topic := t.replicas.Announced().TopicByID(id); topic != nil {
		return topic.Name, true
	}
	return "", false
}

func (t topics) Version() uint64 { return t.replicas.Announced().Index() }

func (t topics) Names() iter.Seq[string] {
	return func(yield func(string) bool) {
		for topic := range t.replicas.Announced().Topics() {
			if !yield(topic.Name) {
				return
			}
		}
	}
}

func (t topics) Group(id string) config.Group {
	return t.replicas.Config().Group(t.replicas.Announced().GroupSettings(id))
}
