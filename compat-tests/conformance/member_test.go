package conformance

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// newGroup returns an unused group id whose coordinator is ready.
func (c *client) newGroup() string {
	c.Helper()
	group := uniqueName()
	c.awaitCoordinator(group)
	return group
}

func (c *client) awaitCoordinator(group string) {
	c.Helper()
	c = c.unpinned()
	c.eventually("the group's coordinator is ready", func() bool {
		return c.findCoordinator(0, group).ErrorCode == 0 && c.fetchOffsets(group, nil).code == 0
	})
}

func (c *client) offsetsTopic() topic {
	c.Helper()
	c.newGroup()
	const name = "__consumer_offsets"
	return topic{name, c.unpinned().describe(name).TopicID}
}

// A member takes part in a classic group on a connection of its own, so that it can be parked.
type member struct {
	*client
	group, id        string
	instanceID       *string
	generation       int32
	protocolType     string
	protocols        []kmsg.JoinGroupRequestProtocol
	protocol         *string // the one that the group chose
	sessionTimeout   int32
	rebalanceTimeout int32
}

// newMember returns a member that has not joined. Its protocol type is not "consumer", so the
// broker must treat its metadata and assignments as opaque.
func (c *client) newMember(group string) *member {
	return &member{
		client: c.another(), group: group, generation: -1,
		protocolType: "workers", protocols: protocols("first"),
		sessionTimeout: forever, rebalanceTimeout: forever,
	}
}

// protocols gives each protocol its own name as metadata.
func protocols(names ...string) []kmsg.JoinGroupRequestProtocol {
	return mapped(names, func(name string) kmsg.JoinGroupRequestProtocol {
		return kmsg.JoinGroupRequestProtocol{Name: name, Metadata: []byte(name)}
	})
}

func (m *member) static(instanceID string) *member {
	m.instanceID = &instanceID
	return m
}

// with returns a copy that has changed, or pretends to have.
func (m *member) with(change func(*member)) *member {
	changed := *m
	change(&changed)
	return &changed
}

func (m *member) joinRequest() *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instanceID,
		SessionTimeoutMillis: m.sessionTimeout, RebalanceTimeoutMillis: m.rebalanceTimeout,
		ProtocolType: m.protocolType, Protocols: m.protocols, Reason: new("a conformance case"),
	}
}

// tryJoin sends one JoinGroup that must not park.
func (m *member) tryJoin() *kmsg.JoinGroupResponse {
	m.Helper()
	return call[*kmsg.JoinGroupResponse](m.client, m.joinRequest())
}

// startJoin gets a member id where one is needed, and sends the JoinGroup that may park.
func (m *member) startJoin() {
	m.Helper()
	if m.id == "" && m.instanceID == nil && m.versionOf(kmsg.JoinGroup) >= 4 {
		response := m.tryJoin()
		m.code("first join", response.ErrorCode, kerr.MemberIDRequired)
		m.id = response.MemberID
	}
	m.send(m.joinRequest())
}

func (m *member) finishJoin() *kmsg.JoinGroupResponse {
	m.Helper()
	response := receive[*kmsg.JoinGroupResponse](m.client)
	m.ok("join", response.ErrorCode)
	m.id, m.generation, m.protocol = response.MemberID, response.Generation, response.Protocol
	return response
}

func (m *member) join() *kmsg.JoinGroupResponse {
	m.Helper()
	m.startJoin()
	return m.finishJoin()
}

// syncRequest assigns each of the given members its own id.
func (m *member) syncRequest(assigned ...*member) *kmsg.SyncGroupRequest {
	return &kmsg.SyncGroupRequest{
		Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instanceID,
		ProtocolType: &m.protocolType, Protocol: m.protocol,
		GroupAssignment: mapped(assigned, func(to *member) kmsg.SyncGroupRequestGroupAssignment {
			return kmsg.SyncGroupRequestGroupAssignment{MemberID: to.id, MemberAssignment: []byte(to.id)}
		}),
	}
}

func (m *member) sync(assigned ...*member) *kmsg.SyncGroupResponse {
	m.Helper()
	return call[*kmsg.SyncGroupResponse](m.client, m.syncRequest(assigned...))
}

func (m *member) heartbeat() int16 {
	m.Helper()
	return call[*kmsg.HeartbeatResponse](m.client, &kmsg.HeartbeatRequest{
		Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instanceID,
	}).ErrorCode
}

// awaitRebalance heartbeats until the coordinator asks the member to join again.
func (m *member) awaitRebalance() {
	m.Helper()
	m.eventually("a rebalance starts", func() bool { return m.heartbeat() == kerr.RebalanceInProgress.Code })
}

// leave returns the member's error code, wherever the version puts it.
func (m *member) leave() int16 {
	m.Helper()
	response := call[*kmsg.LeaveGroupResponse](m.client, &kmsg.LeaveGroupRequest{
		Group: m.group, MemberID: m.id,
		Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.id, InstanceID: m.instanceID, Reason: new("done")}},
	})
	if response.Version < 3 || response.ErrorCode != 0 {
		return response.ErrorCode
	}
	return only(m.client, response.Members).ErrorCode
}

// joinAlone makes m the only member of a stable group.
func (m *member) joinAlone() *member {
	m.Helper()
	m.join()
	m.ok("sync", m.sync(m).ErrorCode)
	return m
}

// admit takes the leader of a group of one through the join phase with a second member.
func (m *member) admit(follower *member) (toLeader, toFollower *kmsg.JoinGroupResponse) {
	m.Helper()
	follower.startJoin()
	m.awaitRebalance()
	return m.join(), follower.finishJoin()
}

// joinWith makes m the leader of a stable group of two.
func (m *member) joinWith(follower *member) (*member, *member) {
	m.Helper()
	m.joinAlone().admit(follower)
	m.ok("leader's sync", m.sync(m, follower).ErrorCode)
	m.ok("follower's sync", follower.sync().ErrorCode)
	return m, follower
}

// stablePair returns the leader and the follower of a new group.
func (c *client) stablePair() (leader, follower *member) {
	c.Helper()
	group := c.newGroup()
	return c.newMember(group).joinWith(c.newMember(group))
}
