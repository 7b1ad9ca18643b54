// Package assign decides which member of a consumer group reads which partition (KIP-848).
//
// Assignors are pure, and the same input always gives the same result. They only set the target:
// moving a partition safely from one member to the next is the group's job.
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
	// Topics is the subscription, without repeats. It may name topics that do not exist.
	Topics []string
	// Current is the member's last target. It may hold partitions that are gone, that the member
	// no longer subscribes to, or that another member has too.
	Current Set
}

// An Assignor gives each partition that has a subscriber to exactly one of them. It returns the
// members' partitions in the order of members.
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
