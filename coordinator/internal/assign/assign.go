// Package assign has the server-side assignors of the consumer protocol (KIP-848): [Uniform] and
// [Range], the counterparts of Kafka's UniformAssignor and RangeAssignor.
//
// An assignor is a pure function: the same input always gives the same result. It only computes the
// target assignment. Package consumer then moves each partition safely from its old owner to its new
// one.
package assign

import (
	"github.com/ottla-dev/ottla/protocol"
)

// A Topic is a topic that some member subscribes to.
type Topic struct {
	ID         protocol.TopicID
	Partitions int32
}

// A Member is what an assignor knows of one member.
type Member struct {
	ID         string
	InstanceID *string
	// Topics is the member's subscription, without repeats. It may name topics that do not exist.
	Topics []string
	// Current is the member's previous target assignment. It may hold partitions that no longer exist,
	// that the member no longer subscribes to, or that another member has too.
	Current Set
}

// An Assignor gives each partition that has a subscriber to exactly one of its subscribers. It returns
// one set for each member, in the order of members.
type Assignor func(members []Member, topics map[string]Topic) []Set

// Named returns the assignor that clients know by name, or nil.
func Named(name string) Assignor {
	switch name {
	case "uniform":
		return Uniform
	case "range":
		return Range
	}
	return nil
}
