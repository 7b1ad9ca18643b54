package group

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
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
	ok = addSubscription(topics, metadata)
	return kmsg.ConsumerMemberMetadata{Topics: sortedKeys(topics)}, ok
}

// fitsBatch comes before classicProfile, since a subscription takes many times its size once read.
func (s *State) fitsBatch(t terms) bool { return len(t.protocols[0].metadata) <= s.env.Capacity() }

// classicProfile also returns the partitions that the member says it owns. One that rebalances
// eagerly has given up all of them before it joins.
func (s *State) classicProfile(m *member) (p *profile, owned assign.Set, ok bool) {
	embedded, ok := readSubscription(m.protocols[0].metadata)
	var partitions []assign.Partition
	for _, t := range embedded.OwnedPartitions {
		partitions = s.appendPartitions(partitions, t.Topic, t.Partitions)
	}
	return &profile{
		instanceID: m.instanceID, rackID: embedded.Rack, clientID: m.clientID, clientHost: m.clientHost,
		topics: subscription(embedded.Topics), classic: &m.terms,
		rebalanceTimeoutMillis: int32(m.rebalanceTimeout.Milliseconds()),
	}, assign.NewSet(partitions), ok
}

// appendPartitions leaves out those that do not exist.
func (s *State) appendPartitions(to []assign.Partition, topic string, indexes []int32) []assign.Partition {
	id, partitions, _ := s.topics.Lookup(topic)
	for _, index := range indexes {
		if index >= 0 && index < partitions {
			to = append(to, assign.Partition{Topic: id, Index: index})
		}
	}
	return to
}

// classicAssignment encodes partitions for a classic member, in the version that it subscribed in.
func (c *consumerGroup) classicAssignment(m *consumer, partitions assign.Set) []byte {
	embedded, _ := readSubscription(m.profile.classic.protocols[0].metadata)
	assignment := kmsg.ConsumerMemberAssignment{Version: min(embedded.Version, newestEmbeddedVersion)}
	for id, indexes := range partitions.ByTopic() {
		if name, exists := c.state.topics.Name(id); exists {
			assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: name, Partitions: indexes})
		}
	}
	return assignment.AppendTo(nil)
}

func (c *consumerGroup) classicJoin(j Join) *kmsg.JoinGroupResponse {
	id, t := cmp.Or(j.MemberID, j.NewMemberID), newTerms(j.SessionTimeoutMillis, j.RebalanceTimeoutMillis, j.Protocols)
	if !c.acceptsClassic(j.ProtocolType, t) {
		return JoinRefusal(j.MemberID, kerr.InconsistentGroupProtocol)
	}
	if !c.state.fitsBatch(t) {
		return JoinRefusal(j.MemberID, kerr.GroupMaxSizeReached)
	}
	p, owned, ok := c.state.classicProfile(
		&member{instanceID: j.InstanceID, clientID: j.ClientID, clientHost: j.ClientHost, terms: t})
	switch {
	case !ok:
		return JoinRefusal(j.MemberID, kerr.InconsistentGroupProtocol)
	case j.MemberID == "" && j.InstanceID == nil && j.Version >= memberIDRequiredVersion:
		return JoinRefusal(id, kerr.MemberIDRequired)
	case j.MemberID != "" && j.InstanceID != nil:
		if _, err := c.find(id, j.InstanceID); err != nil {
			return JoinRefusal(id, err)
		}
	}

	m, why, err := c.admit(id, p)
	if err == nil {
		c.renewSession(m)
		err = c.reconcile(m, report{given: true, owned: owned}, why)
	}
	if err != nil {
		return JoinRefusal(j.MemberID, err)
	}
	m.mustSync = true
	c.evictAfter(m, &m.revocation, t.rebalanceTimeout, "a member did not sync within the rebalance timeout")
	return &kmsg.JoinGroupResponse{
		Generation: m.holding.epoch, MemberID: id,
		ProtocolType: new(consumerProtocolType), Protocol: new(t.protocols[0].name),
	}
}

// acceptsClassic keeps the classic members able to form a classic group again.
func (c *consumerGroup) acceptsClassic(protocolType string, t terms) bool {
	settings := c.state.settings.Consumers
	return (settings.Upgrade || settings.Downgrade) && protocolType == consumerProtocolType &&
		slices.ContainsFunc(t.protocols, func(p memberProtocol) bool { return c.support[p.name] == c.classics })
}

func (c *consumerGroup) findClassic(memberID string, instanceID *string, generation int32) (*consumer, error) {
	m, err := c.find(memberID, instanceID)
	switch {
	case err != nil:
		return nil, err
	case m.profile.classic == nil:
		return nil, kerr.UnknownMemberID
	case generation != m.holding.epoch:
		return nil, kerr.IllegalGeneration
	}
	return m, nil
}

func (c *consumerGroup) classicSync(req *kmsg.SyncGroupRequest) *kmsg.SyncGroupResponse {
	m, err := c.findClassic(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return SyncRefusal(err)
	}
	// A member that joined before the upgrade was told the protocol that the group had elected.
	protocol := cmp.Or(req.Protocol, new(m.profile.classic.protocols[0].name))
	switch {
	case req.ProtocolType != nil && *req.ProtocolType != consumerProtocolType,
		m.profile.classic.metadata(*protocol) == nil:
		return SyncRefusal(kerr.InconsistentGroupProtocol)
	case m.holding.epoch < c.targetEpoch && len(m.holding.revoking) == 0:
		return SyncRefusal(kerr.RebalanceInProgress)
	}
	m.mustSync = false
	c.renewSession(m)
	c.watchRevocation(m)
	resp := &kmsg.SyncGroupResponse{
		ProtocolType: new(consumerProtocolType), Protocol: protocol,
		MemberAssignment: c.classicAssignment(m, m.holding.assigned),
	}
	c.downgradeIfReady()
	return resp
}

// classicHeartbeat asks the member to join again when that would take it a step further.
func (c *consumerGroup) classicHeartbeat(req *kmsg.HeartbeatRequest) error {
	m, err := c.findClassic(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return err
	}
	c.renewSession(m)
	if err := c.plan(becauseTopics, m); err != nil {
		return err
	}
	if len(m.holding.revoking) == 0 && c.nextHolding(m, report{}).equal(m.holding) {
		return nil
	}
	if _, running := m.revocation.Deadline(); !running {
		c.evictAfter(m, &m.revocation, m.profile.classic.rebalanceTimeout,
			"a member did not join within the rebalance timeout")
	}
	return kerr.RebalanceInProgress
}

// classicLeave serves LeaveGroup, with which an administrator may remove members of either protocol.
func (c *consumerGroup) classicLeave(leavers []kmsg.LeaveGroupRequestMember) []kmsg.LeaveGroupResponseMember {
	answers := make([]kmsg.LeaveGroupResponseMember, len(leavers))
	var leaving []*consumer
	seen := map[*consumer]bool{}
	for i, leaver := range leavers {
		memberID := leaver.MemberID
		if holder := c.byInstance[text(leaver.InstanceID)]; memberID == "" && leaver.InstanceID != nil && holder != nil {
			memberID = holder.id
		}
		m, err := c.find(memberID, leaver.InstanceID)
		if err == nil && !seen[m] {
			leaving, seen[m] = append(leaving, m), true
		}
		answers[i] = kmsg.LeaveGroupResponseMember{
			MemberID: leaver.MemberID, InstanceID: leaver.InstanceID, ErrorCode: shard.Code(err),
		}
	}
	if len(leaving) > 0 {
		code := shard.Code(c.remove(becauseLeft, leaving...))
		for i := range answers {
			answers[i].ErrorCode = cmp.Or(answers[i].ErrorCode, code)
		}
	}
	return answers
}
