package group

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// List returns every group, by id.
func (s *State) List() []kmsg.ListGroupsResponseGroup {
	listed := make([]kmsg.ListGroupsResponseGroup, 0, len(s.groups))
	for _, id := range sortedKeys(s.groups) {
		g := s.groups[id]
		kind, protocolType := g.kind(), g.classic.protocolType
		if g.modern() != nil {
			protocolType = consumerProtocolType
		}
		listed = append(listed, kmsg.ListGroupsResponseGroup{
			Group: id, ProtocolType: protocolType, GroupState: kind.State, GroupType: kind.Type,
		})
	}
	return listed
}

// Describe returns a classic group and its members. Any other is Dead, with GROUP_ID_NOT_FOUND.
func (s *State) Describe(id string) kmsg.DescribeGroupsResponseGroup {
	described := kmsg.NewDescribeGroupsResponseGroup()
	described.Group = id
	g := s.groups[id]
	if g == nil || g.modern() != nil {
		described.State, described.ErrorCode = "Dead", kerr.GroupIDNotFound.Code
		if g != nil {
			described.ErrorMessage = new(fmt.Sprintf("Group %.1000s is not a classic group.", id))
		}
		return described
	}
	c := g.classic
	described.State, described.ProtocolType = string(c.phase), c.protocolType
	if c.phase == stable {
		described.Protocol = c.protocol
	}
	for _, m := range c.members {
		out := kmsg.DescribeGroupsResponseGroupMember{
			MemberID: m.id, InstanceID: m.instanceID, ClientID: m.clientID, ClientHost: m.clientHost,
			MemberAssignment: m.assignment,
		}
		if c.phase == stable {
			out.ProtocolMetadata = m.metadata(c.protocol)
		}
		described.Members = append(described.Members, out)
	}
	return described
}

// Delete removes an empty group and its offsets.
func (s *State) Delete(id string) error {
	g := s.groups[id]
	switch {
	case g == nil:
		return kerr.GroupIDNotFound
	case g.hasMembers():
		return kerr.NonEmptyGroup
	}
	return s.deleteGroup(g)
}

// deleteGroup writes a tombstone for every key of the group, or a replay would bring it back.
// The group's own goes last, so that a failover in between leaves a group to delete again.
func (s *State) deleteGroup(g *group) error {
	for _, topic := range sortedKeys(g.offsets) {
		err := s.removeOffsets(g, topic, func(position) bool { return true })
		if err != nil {
			return err
		}
	}
	if err := g.eraseConsumers(); err != nil {
		return err
	}
	if err := s.writeGroup(g.id, nil); err != nil {
		return err
	}
	for _, id := range sortedKeys(g.classic.pending) {
		g.classic.removePending(g.classic.pending[id])
	}
	s.env.Cancel(&g.expiry)
	return nil
}
