package group

import "sync/atomic"

// Counters are shared by all the shards of a broker.
type Counters struct {
	ClassicRebalances, ConsumerRebalances atomic.Int64
	OffsetCommits, OffsetExpirations      atomic.Int64
}

// A Kind is a group's protocol and state, spelled as ListGroups does.
type Kind struct{ Type, State string }

// Census counts the groups of each kind.
func (s *State) Census() map[Kind]int {
	counts := map[Kind]int{}
	for _, g := range s.groups {
		counts[g.kind()]++
	}
	return counts
}

func (g *group) kind() Kind {
	if c := g.modern(); c != nil {
		return Kind{"consumer", string(c.phase())}
	}
	return Kind{"classic", string(g.classic.phase)}
}
