package classic

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group"
)

// Describe returns a classic group and its members. A group that does not exist or has another type is
// described as Dead, with GROUP_ID_NOT_FOUND.
func (s *Type) Describe(id string) kmsg.DescribeGroupsResponseGroup {
	described := kmsg.NewDescribeGroupsResponseGroup()
	described.Group = id
	g := s.Find(id)
	if g == nil || !IsClassic(g) {
		described.State, described.ErrorCode = "Dead", kerr.GroupIDNotFound.Code
		if g != nil {
			described.ErrorMessage = new(fmt.Sprintf("Group %.1000s is not a classic group.", id))
		}
		return described
	}
	c := s.Of(g)
	if c == nil {
		described.State = group.Empty
		return described
	}
	described.State, described.ProtocolType = string(c.phase), c.protocolType
	if c.phase == stable {
		described.Protocol = c.protocol
	}
	for _, m := range c.members {
		out := kmsg.DescribeGroupsResponseGroupMember{
			MemberID: m.ID, InstanceID: m.InstanceID, ClientID: m.ClientID, ClientHost: m.ClientHost,
			MemberAssignment: m.Assignment,
		}
		if c.phase == stable {
			out.ProtocolMetadata = m.Metadata(c.protocol)
		}
		described.Members = append(described.Members, out)
	}
	return described
}
