// Package consumer implements groups of the consumer protocol (KIP-848): members send
// ConsumerGroupHeartbeat, and the coordinator assigns the partitions. It corresponds to Kafka's
// ConsumerGroup, and writes the same records.
//
// Read the comment on [Group] first, and then follow a heartbeat:
//
//  1. [Type.Heartbeat] (heartbeat.go) finds or adds the member, and stores changes to its metadata
//     (members.go).
//  2. updateGroupEpoch and updateTargetAssignment (target.go) bump the group epoch and run the
//     assignor, if its input has changed.
//  3. nextAssignment (reconcile.go) moves the member one step towards its target assignment.
//
// Unlike a classic group, a consumer group writes every step to the log (records.go), so a rebalance
// continues after a failover. A classic group can be converted to a consumer group and back while it
// runs (migrate.go). In between, the group has members of both protocols (classic_members.go).
package consumer

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/coordinator/internal/group"
	"github.com/ottla-dev/ottla/coordinator/internal/group/classic"
)

// Type handles all the consumer groups of one shard. It is a [group.Type].
type Type struct {
	*group.State
	classic    *classic.Type
	settings   config.ConsumerGroups
	rebalances *atomic.Int64
}

// New returns the consumer type, which the caller must register with state. It adds one to rebalances
// each time a group epoch is bumped.
func New(
	state *group.State, classic *classic.Type, settings config.ConsumerGroups, rebalances *atomic.Int64,
) *Type {
	return &Type{State: state, classic: classic, settings: settings, rebalances: rebalances}
}

// Live returns the consumer group that has an id, or nil.
func (s *Type) Live(id string) *Group {
	c, _ := s.Find(id).Membership().(*Group)
	return c
}

// of returns g's consumer membership, whether it is live or not. It returns nil if there is none.
func (s *Type) of(g *group.Group) *Group {
	c, _ := g.Of(s).(*Group)
	return c
}

func (s *Type) ensure(g *group.Group) *Group {
	c := s.of(g)
	if c == nil {
		c = newGroup(s, g)
		g.Set(s, c)
	}
	return c
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }
