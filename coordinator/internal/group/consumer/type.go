// Package consumer is the type of group whose members speak ConsumerGroupHeartbeat, and whose
// partitions the coordinator assigns (KIP-848).
//
// Such a group is durable throughout. It can take the place of a classic group and give it back, and
// has classic members meanwhile (migrate.go, classic_members.go).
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

// Type is the consumer groups of one shard. It is a [group.Type].
type Type struct {
	*group.State
	classic    *classic.Type
	settings   config.ConsumerGroups
	rebalances *atomic.Int64
}

// New returns the type, for the caller to register with state. It counts the groups' new epochs.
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

// of returns what g has of this type, live or not, or nil.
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
