package consumer

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/group/classic"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// This file serves the members of a consumer group that use the classic protocol. The coordinator never
// makes such a member the leader, and each one rebalances by itself. Its JoinGroup reports the
// partitions that it owns and takes one step of reconciliation, and its SyncGroup fetches the resulting
// assignment. Its generation is its member epoch.

// newestEmbeddedVersion is the newest known version of the subscription and the assignment that
// consumers embed in JoinGroup and SyncGroup.
const newestEmbeddedVersion = 3

// readSubscription decodes a classic consumer's subscription. It accepts newer versions too, because a
// version only ever adds fields at the end.
func readSubscription(metadata []byte) (s kmsg.ConsumerMemberMetadata, ok bool) {
	s.Default()
	err := s.ReadFrom(metadata)
	if err == nil && s.Version >= 0 {
		return s, true
	}
	// Some clients declare a version but do not send all of its fields. Read only the topics then.
	topics := map[string]bool{}
	ok = classic.AddSubscription(topics, metadata)
	return kmsg.ConsumerMemberMetadata{Topics: sortedKeys(topics)}, ok
}

// fitsBatch reports whether a classic member's subscription is small enough to be stored. Call it
// before classicMetadata, because a decoded subscription takes many times the memory of its bytes.
func (s *Type) fitsBatch(params classic.JoinParams) bool {
	return len(params.Protocols[0].Metadata) <= s.Env.Capacity()
}

// classicMetadata converts a classic member to the metadata of a consumer group member. It also returns
// the partitions that the member says it owns. A member that rebalances eagerly owns none when it
// joins. ok is false if the subscription cannot be read.
func (s *Type) classicMetadata(m classic.Member) (md *memberMetadata, owned assign.Set, ok bool) {
	embedded, ok := readSubscription(m.Protocols[0].Metadata)
	var partitions []assign.Partition
	for _, t := range embedded.OwnedPartitions {
		partitions = s.appendPartitions(partitions, t.Topic, t.Partitions)
	}
	return &memberMetadata{
		instanceID: m.InstanceID, rackID: embedded.Rack, clientID: m.ClientID, clientHost: m.ClientHost,
		topics: sortedTopics(embedded.Topics), classic: &m.JoinParams,
		rebalanceTimeoutMillis: int32(m.RebalanceTimeout.Milliseconds()),
	}, assign.NewSet(partitions), ok
}

// appendPartitions appends the given partitions of a topic, except those that do not exist.
func (s *Type) appendPartitions(to []assign.Partition, topic string, indexes []int32) []assign.Partition {
	id, partitions, _ := s.Topics.Lookup(topic)
	for _, index := range indexes {
		if index >= 0 && index < partitions {
			to = append(to, assign.Partition{Topic: id, Index: index})
		}
	}
	return to
}

// classicAssignment encodes partitions for a classic member, in the same version as its subscription.
func (c *Group) classicAssignment(m *member, partitions assign.Set) []byte {
	embedded, _ := readSubscription(m.metadata.classic.Protocols[0].Metadata)
	assignment := kmsg.ConsumerMemberAssignment{Version: min(embedded.Version, newestEmbeddedVersion)}
	for id, indexes := range partitions.ByTopic() {
		if name, exists := c.state.Topics.Name(id); exists {
			assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{
				Topic: name, Partitions: indexes,
			})
		}
	}
	return assignment.AppendTo(nil)
}

// Join implements [classic.Server].
func (c *Group) Join(j classic.Join) { j.Reply(c.classicJoin(j)) }

func (c *Group) classicJoin(j classic.Join) *kmsg.JoinGroupResponse {
	id := cmp.Or(j.MemberID, j.NewMemberID)
	params := classic.NewJoinParams(j.SessionTimeoutMillis, j.RebalanceTimeoutMillis, j.Protocols)
	if !c.acceptsClassic(j.ProtocolType, params) {
		return classic.JoinRefusal(j.MemberID, kerr.InconsistentGroupProtocol)
	}
	if !c.state.fitsBatch(params) {
		return classic.JoinRefusal(j.MemberID, kerr.GroupMaxSizeReached)
	}
	md, owned, ok := c.state.classicMetadata(
		classic.Member{
			InstanceID: j.InstanceID, ClientID: j.ClientID, ClientHost: j.ClientHost, JoinParams: params,
		})
	switch {
	case !ok:
		return classic.JoinRefusal(j.MemberID, kerr.InconsistentGroupProtocol)
	case j.MemberID == "" && j.InstanceID == nil && j.Version >= classic.MemberIDRequiredVersion:
		return classic.JoinRefusal(id, kerr.MemberIDRequired)
	case j.MemberID != "" && j.InstanceID != nil:
		if _, err := c.find(id, j.InstanceID); err != nil {
			return classic.JoinRefusal(id, err)
		}
	}

	m, why, err := c.addMember(id, md)
	if err == nil {
		c.renewSession(m)
		err = c.reconcile(m, ownership{reported: true, partitions: owned}, why)
	}
	if err != nil {
		return classic.JoinRefusal(j.MemberID, err)
	}
	m.pendingSync = true
	c.fenceAfter(m, &m.rebalanceTimer, params.RebalanceTimeout,
		"a member did not sync within the rebalance timeout")
	return &kmsg.JoinGroupResponse{
		Generation: m.current.epoch, MemberID: id,
		ProtocolType: new(classic.ConsumerProtocolType), Protocol: new(params.Protocols[0].Name),
	}
}

// acceptsClassic reports whether a classic member may join. The migration policy must not be
// "disabled", and all classic members must keep a protocol in common, so that they can form a classic
// group again.
func (c *Group) acceptsClassic(protocolType string, params classic.JoinParams) bool {
	settings := c.state.settings
	return (settings.Upgrade || settings.Downgrade) && protocolType == classic.ConsumerProtocolType &&
		slices.ContainsFunc(params.Protocols, c.allSupport)
}

func (c *Group) findClassic(memberID string, instanceID *string, generation int32) (*member, error) {
	m, err := c.find(memberID, instanceID)
	switch {
	case err != nil:
		return nil, err
	case m.metadata.classic == nil:
		return nil, kerr.UnknownMemberID
	case generation != m.current.epoch:
		return nil, kerr.IllegalGeneration
	}
	return m, nil
}

// Sync implements [classic.Server].
func (c *Group) Sync(req *kmsg.SyncGroupRequest, reply func(*kmsg.SyncGroupResponse)) {
	reply(c.classicSync(req))
}

func (c *Group) classicSync(req *kmsg.SyncGroupRequest) *kmsg.SyncGroupResponse {
	m, err := c.findClassic(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return classic.SyncRefusal(err)
	}
	// A member that joined before the upgrade names the protocol that the classic group had selected,
	// which need not be its first choice.
	protocol := cmp.Or(req.Protocol, new(m.metadata.classic.Protocols[0].Name))
	switch {
	case req.ProtocolType != nil && *req.ProtocolType != classic.ConsumerProtocolType,
		m.metadata.classic.Metadata(*protocol) == nil:
		return classic.SyncRefusal(kerr.InconsistentGroupProtocol)
	case m.current.epoch < c.targetEpoch && len(m.current.pendingRevocation) == 0:
		return classic.SyncRefusal(kerr.RebalanceInProgress)
	}
	m.pendingSync = false
	c.renewSession(m)
	c.scheduleRevocationTimeout(m)
	resp := &kmsg.SyncGroupResponse{
		ProtocolType: new(classic.ConsumerProtocolType), Protocol: protocol,
		MemberAssignment: c.classicAssignment(m, m.current.assigned),
	}
	c.downgradeIfReady()
	return resp
}

// Heartbeat implements [classic.Server]. It returns REBALANCE_IN_PROGRESS, which makes the member join
// again, if the member has partitions to revoke or its assignment would change.
func (c *Group) Heartbeat(req *kmsg.HeartbeatRequest) error {
	m, err := c.findClassic(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return err
	}
	c.renewSession(m)
	if err := c.updateEpochAndTarget(becauseTopics, m); err != nil {
		return err
	}
	if len(m.current.pendingRevocation) == 0 && c.nextAssignment(m, ownership{}).equal(m.current) {
		return nil
	}
	if _, running := m.rebalanceTimer.Deadline(); !running {
		c.fenceAfter(m, &m.rebalanceTimer, m.metadata.classic.RebalanceTimeout,
			"a member did not join within the rebalance timeout")
	}
	return kerr.RebalanceInProgress
}

// Leave implements [classic.Server]. An admin client can use LeaveGroup to remove members of either
// protocol.
func (c *Group) Leave(leavers []kmsg.LeaveGroupRequestMember) []kmsg.LeaveGroupResponseMember {
	answers := make([]kmsg.LeaveGroupResponseMember, len(leavers))
	var leaving []*member
	seen := map[*member]bool{}
	for i, leaver := range leavers {
		memberID := leaver.MemberID
		static := c.byInstance[valueOrEmpty(leaver.InstanceID)]
		if memberID == "" && leaver.InstanceID != nil && static != nil {
			memberID = static.id
		}
		m, err := c.find(memberID, leaver.InstanceID)
		if err == nil && !seen[m] {
			leaving = append(leaving, m)
			seen[m] = true
		}
		answers[i] = classic.LeaveAnswer(leaver, err)
	}
	if len(leaving) > 0 {
		code := shard.Code(c.remove(becauseLeft, leaving...))
		for i := range answers {
			answers[i].ErrorCode = cmp.Or(answers[i].ErrorCode, code)
		}
	}
	return answers
}
