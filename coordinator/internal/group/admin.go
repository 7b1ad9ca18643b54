package group

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/protocol"
)

// List returns every group, sorted by id.
func (s *State) List() []kmsg.ListGroupsResponseGroup {
	listed := make([]kmsg.ListGroupsResponseGroup, 0, len(s.groups))
	for g := range s.All() {
		status := g.membershipOrNone().Status()
		listed = append(listed, kmsg.ListGroupsResponseGroup{
			Group: g.ID, ProtocolType: status.ProtocolType, GroupState: status.State, GroupType: status.Type,
		})
	}
	return listed
}

// CountByKind counts the groups of each type and state.
func (s *State) CountByKind() map[Kind]int {
	counts := map[Kind]int{}
	for _, g := range s.groups {
		counts[g.membershipOrNone().Status().Kind]++
	}
	return counts
}

// Progress is what is needed to compute a group's lag.
type Progress struct {
	ID      string
	Members int
	Offsets map[string]map[int32]int64 // committed, by topic and partition
	// Subscribed lists the topics of which the group is expected to read every partition, even those
	// with no committed offset. They are the topics that its members subscribe to, and those in which
	// it has committed. The list is empty unless the protocol type is "consumer": a group that has
	// never had members picks its partitions itself.
	Subscribed []string
}

// Progress describes every group, in no order.
func (s *State) Progress() []Progress {
	all := make([]Progress, 0, len(s.groups))
	for id, g := range s.groups {
		status := g.membershipOrNone().Status()
		progress := Progress{ID: id, Members: status.Members, Offsets: s.offsets.Committed(id)}
		if status.ProtocolType == ConsumerProtocolType {
			topics := slices.AppendSeq(g.membershipOrNone().Subscriptions(), maps.Keys(progress.Offsets))
			slices.Sort(topics)
			progress.Subscribed = slices.Compact(topics)
		}
		all = append(all, progress)
	}
	return all
}

// Rebalances returns a copy of a group's recent rebalances, including the members that the current one
// is waiting for.
func (s *State) Rebalances(id string) protocol.RebalancesReply {
	g := s.groups[id]
	if g == nil {
		return protocol.RebalancesReply{ErrorCode: kerr.GroupIDNotFound.Code}
	}
	return protocol.RebalancesReply{Rebalances: g.History.Snapshot(s.Env.Now(), g.membershipOrNone().Waits())}
}

// Delete removes an empty group and its offsets.
func (s *State) Delete(id string) error {
	g := s.groups[id]
	switch {
	case g == nil:
		return kerr.GroupIDNotFound
	case g.membershipOrNone().Status().State != Empty:
		return kerr.NonEmptyGroup
	}
	return s.deleteGroup(g)
}

// deleteGroup writes a tombstone for every key of the group, so that a replay does not bring it back.
// The offsets go first. If a failover interrupts the deletion, the group then still exists and can be
// deleted again.
func (s *State) deleteGroup(g *Group) error {
	if err := s.removeOffsets(s.offsets.Keys(g.ID)...); err != nil {
		return err
	}
	for _, t := range s.types {
		if err := t.Erase(g); err != nil {
			return err
		}
	}
	delete(s.groups, g.ID)
	s.Env.Cancel(&g.expiry)
	return nil
}
