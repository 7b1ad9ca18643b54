package node

import (
	"iter"

	"github.com/ottla-dev/ottla/config"
)

// These methods complete the metadata that consumer groups follow.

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
