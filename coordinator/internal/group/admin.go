package group

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/protocol"
)

// List returns every group, by id.
func (s *State) List() []kmsg.ListGroupsResponseGroup {
	listed := make([]kmsg.ListGroupsResponseGroup, 0, len(s.groups))
	for g := range s.All() {
		status := g.rules().Status()
		listed = append(listed, kmsg.ListGroupsResponseGroup{
			Group: g.ID, ProtocolType: status.ProtocolType, GroupState: status.State, GroupType: status.Type,
		})
	}
	return listed
}

// Census counts the groups of each kind.
func (s *State) Census() map[Kind]int {
	counts := map[Kind]int{}
	for _, g := range s.groups {
		counts[g.rules().Status().Kind]++
	}
	return counts
}

// Progress is how far a group has got.
type Progress struct {
	ID      string
	Members int
	Offsets map[string]map[int32]int64 // committed, by topic and partition
	// Subscribed has the topics of which it reads every partition, with a commit or without: those
	// that its members subscribe to, and those in which they have committed. A group that has never
	// had members chooses its own partitions, and has none.
	Subscribed []string
}

// Progress describes every group, in no order.
func (s *State) Progress() []Progress {
	all := make([]Progress, 0, len(s.groups))
	for id, g := range s.groups {
		status := g.rules().Status()
		progress := Progress{ID: id, Members: status.Members, Offsets: s.offsets.Committed(id)}
		if status.ProtocolType == ConsumerProtocolType {
			topics := slices.AppendSeq(g.rules().Subscriptions(), maps.Keys(progress.Offsets))
			slices.Sort(topics)
			progress.Subscribed = slices.Compact(topics)
		}
		all = append(all, progress)
	}
	return all
}

// Rebalances returns a copy of a group's history, with those whom it waits for now.
func (s *State) Rebalances(id string) protocol.RebalancesReply {
	g := s.groups[id]
	if g == nil {
		return protocol.RebalancesReply{ErrorCode: kerr.GroupIDNotFound.Code}
	}
	return protocol.RebalancesReply{Rebalances: g.History.Report(s.Env.Now(), g.rules().Waits())}
}

// Delete removes an empty group and its offsets.
func (s *State) Delete(id string) error {
	g := s.groups[id]
	switch {
	case g == nil:
		return kerr.GroupIDNotFound
	case g.rules().Status().State != Empty:
		return kerr.NonEmptyGroup
	}
	return s.deleteGroup(g)
}

// deleteGroup writes a tombstone for every key of the group, or a replay would bring it back.
// The offsets go first, so that a failover in between leaves a group to delete again.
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
