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

// This file serves the members of a consumer group that speak the classic protocol. Each is a
// follower in a rebalance of its own: its join reports what it owns and takes one step of
// reconciliation, its sync fetches the result, and its generation is its member epoch.

// newestEmbeddedVersion is that of the subscriptions and assignments inside classic requests.
const newestEmbeddedVersion = 3

// readSubscription reads the fields that it knows of any version, since versions only add some.
func readSubscription(metadata []byte) (s kmsg.ConsumerMemberMetadata, ok bool) {
	s.Default()
	if s.ReadFrom(metadata) == nil && s.Version >= 0 {
		return s, true
	}
	// Some clients name a version whose fields they do not send.
	topics := map[string]bool{}
	ok = classic.AddSubscription(topics, metadata)
	return kmsg.ConsumerMemberMetadata{Topics: sortedKeys(topics)}, ok
}

// fitsBatch comes before classicMetadata, since a subscription takes many times its size once read.
func (s *Type) fitsBatch(t classic.Terms) bool {
	return len(t.Protocols[0].Metadata) <= s.Env.Capacity()
}

// classicMetadata also returns the partitions that the member says it owns. One that rebalances
// eagerly has given up all of them before it joins.
func (s *Type) classicMetadata(m classic.Member) (p *memberMetadata, owned assign.Set, ok bool) {
	embedded, ok := readSubscription(m.Protocols[0].Metadata)
	var partitions []assign.Partition
	for _, t := range embedded.OwnedPartitions {
		partitions = s.appendPartitions(partitions, t.Topic, t.Partitions)
	}
	return &memberMetadata{
		instanceID: m.InstanceID, rackID: embedded.Rack, clientID: m.ClientID, clientHost: m.ClientHost,
		topics: subscription(embedded.Topics), classic: &m.Terms,
		rebalanceTimeoutMillis: int32(m.RebalanceTimeout.Milliseconds()),
	}, assign.NewSet(partitions), ok
}

// appendPartitions leaves out those that do not exist.
func (s *Type) appendPartitions(to []assign.Partition, topic string, indexes []int32) []assign.Partition {
	id, partitions, _ := s.Topics.Lookup(topic)
	for _, index := range indexes {
		if index >= 0 && index < partitions {
			to = append(to, assign.Partition{Topic: id, Index: index})
		}
	}
	return to
}

// classicAssignment encodes partitions for a classic member, in the version that it subscribed in.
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
	t := classic.NewTerms(j.SessionTimeoutMillis, j.RebalanceTimeoutMillis, j.Protocols)
	if !c.acceptsClassic(j.ProtocolType, t) {
		return classic.JoinRefusal(j.MemberID, kerr.InconsistentGroupProtocol)
	}
	if !c.state.fitsBatch(t) {
		return classic.JoinRefusal(j.MemberID, kerr.GroupMaxSizeReached)
	}
	p, owned, ok := c.state.classicMetadata(
		classic.Member{
			InstanceID: j.InstanceID, ClientID: j.ClientID, ClientHost: j.ClientHost, Terms: t,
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

	m, why, err := c.admit(id, p)
	if err == nil {
		c.renewSession(m)
		err = c.reconcile(m, report{given: true, owned: owned}, why)
	}
	if err != nil {
		return classic.JoinRefusal(j.MemberID, err)
	}
	m.mustSync = true
	c.evictAfter(m, &m.revocation, t.RebalanceTimeout,
		"a member did not sync within the rebalance timeout")
	return &kmsg.JoinGroupResponse{
		Generation: m.current.epoch, MemberID: id,
		ProtocolType: new(classic.ConsumerProtocolType), Protocol: new(t.Protocols[0].Name),
	}
}

// acceptsClassic keeps the classic members able to form a classic group again.
func (c *Group) acceptsClassic(protocolType string, t classic.Terms) bool {
	settings := c.state.settings
	return (settings.Upgrade || settings.Downgrade) && protocolType == classic.ConsumerProtocolType &&
		slices.ContainsFunc(t.Protocols, c.allSupport)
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
	// A member that joined before the upgrade was told the protocol that the group had elected.
	protocol := cmp.Or(req.Protocol, new(m.metadata.classic.Protocols[0].Name))
	switch {
	case req.ProtocolType != nil && *req.ProtocolType != classic.ConsumerProtocolType,
		m.metadata.classic.Metadata(*protocol) == nil:
		return classic.SyncRefusal(kerr.InconsistentGroupProtocol)
	case m.current.epoch < c.targetEpoch && len(m.current.revoking) == 0:
		return classic.SyncRefusal(kerr.RebalanceInProgress)
	}
	m.mustSync = false
	c.renewSession(m)
	c.watchRevocation(m)
	resp := &kmsg.SyncGroupResponse{
		ProtocolType: new(classic.ConsumerProtocolType), Protocol: protocol,
		MemberAssignment: c.classicAssignment(m, m.current.assigned),
	}
	c.downgradeIfReady()
	return resp
}

// Heartbeat asks the member to join again when that would take it a step further.
func (c *Group) Heartbeat(req *kmsg.HeartbeatRequest) error {
	m, err := c.findClassic(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return err
	}
	c.renewSession(m)
	if err := c.plan(becauseTopics, m); err != nil {
		return err
	}
	if len(m.current.revoking) == 0 && c.nextAssignment(m, report{}).equal(m.current) {
		return nil
	}
	if _, running := m.revocation.Deadline(); !running {
		c.evictAfter(m, &m.revocation, m.metadata.classic.RebalanceTimeout,
			"a member did not join within the rebalance timeout")
	}
	return kerr.RebalanceInProgress
}

// Leave serves LeaveGroup, with which an administrator may remove members of either protocol.
func (c *Group) Leave(leavers []kmsg.LeaveGroupRequestMember) []kmsg.LeaveGroupResponseMember {
	answers := make([]kmsg.LeaveGroupResponseMember, len(leavers))
	var leaving []*member
	seen := map[*member]bool{}
	for i, leaver := range leavers {
		memberID := leaver.MemberID
		if holder := c.byInstance[text(leaver.InstanceID)]; memberID == "" && leaver.InstanceID != nil && holder != nil {
			memberID = holder.id
		}
		m, err := c.find(memberID, leaver.InstanceID)
		if err == nil && !seen[m] {
			leaving, seen[m] = append(leaving, m), true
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
