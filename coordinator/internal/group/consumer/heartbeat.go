package consumer

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/group"
	"github.com/ottla-dev/ottla/coordinator/internal/group/classic"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/internal/refusal"
)

// shortHeartbeatInterval is the heartbeat interval of a member that is waiting for partitions. Nobody
// reads a released partition until its new owner's next heartbeat, so that should come soon.
const shortHeartbeatInterval = 250 * time.Millisecond

// A Heartbeat is a well-formed ConsumerGroupHeartbeat request that has a member id, and what the broker
// knows about its sender.
type Heartbeat struct {
	*kmsg.ConsumerGroupHeartbeatRequest
	ClientID, ClientHost string
	// Match is nil at first. The caller sets it when a [HeartbeatAnswer] asks for it.
	Match *Match
}

// A HeartbeatAnswer has either a Response or a Regex. If it has a Regex, nothing has changed yet. The
// caller must match that expression against the topics, and send the heartbeat again with the [Match].
// Matching can be too slow for the shard's goroutine.
type HeartbeatAnswer struct {
	Response *kmsg.ConsumerGroupHeartbeatResponse
	Regex    string
}

// HeartbeatRefusal is the answer to a heartbeat that failed.
func HeartbeatRefusal(err error) *kmsg.ConsumerGroupHeartbeatResponse {
	return &kmsg.ConsumerGroupHeartbeatResponse{
		ErrorCode: shard.Code(err), ErrorMessage: refusal.Message(err),
	}
}

// Heartbeat serves ConsumerGroupHeartbeat.
func (s *Type) Heartbeat(hb Heartbeat) HeartbeatAnswer {
	if regex := s.unmatchedRegex(hb); regex != "" {
		return HeartbeatAnswer{Regex: regex}
	}
	resp, err := s.heartbeat(hb)
	if err != nil {
		resp = HeartbeatRefusal(err)
	}
	return HeartbeatAnswer{Response: resp}
}

// unmatchedRegex returns the regular expression that must be matched before the heartbeat can be
// served, or "" if there is none.
func (s *Type) unmatchedRegex(hb Heartbeat) string {
	regex := valueOrEmpty(hb.SubscribedTopicRegex)
	if c := s.Live(hb.Group); c != nil && hb.MemberEpoch > 0 && hb.SubscribedTopicRegex == nil {
		if m := c.members[hb.MemberID]; m != nil && c.needsMatch(m) {
			regex = m.metadata.regex
		}
	}
	if hb.MemberEpoch < 0 || hb.Match != nil && hb.Match.Regex == regex {
		return ""
	}
	return regex
}

func (s *Type) heartbeat(hb Heartbeat) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
	c, err := s.groupFor(hb)
	if err != nil {
		return nil, err
	}
	if hb.MemberEpoch < 0 {
		return &kmsg.ConsumerGroupHeartbeatResponse{
			MemberID: &hb.MemberID, MemberEpoch: hb.MemberEpoch,
		}, c.leave(hb)
	}

	owns := ownership{reported: hb.Topics != nil, partitions: ownedPartitions(hb.Topics)}
	var m *member
	var why string
	if hb.MemberEpoch == 0 {
		m, why, err = c.join(hb)
	} else {
		m, why, err = c.validateAndUpdate(hb, owns)
	}
	if err == nil && hb.Match != nil && hb.Match.Regex == m.metadata.regex {
		err = c.applyMatch(m, hb.Match)
	}
	if err != nil {
		return nil, err
	}
	before := m.current.assigned
	if err := c.reconcile(m, owns, why); err != nil {
		return nil, err
	}

	resp := &kmsg.ConsumerGroupHeartbeatResponse{
		MemberID: &hb.MemberID, MemberEpoch: m.current.epoch,
		HeartbeatIntervalMillis: int32(c.heartbeatInterval(m).Milliseconds()),
	}
	// A client sends every field when it joins, and after an error. It may have missed a response then,
	// so it gets its assignment even if that is unchanged.
	full := hb.RebalanceTimeoutMillis != -1 && owns.reported &&
		(hb.SubscribedTopicNames != nil || hb.SubscribedTopicRegex != nil)
	if full || !slices.Equal(before, m.current.assigned) {
		resp.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
		for topic, indexes := range m.current.assigned.ByTopic() {
			resp.Assignment.Topics = append(resp.Assignment.Topics,
				kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: topic, Partitions: indexes})
		}
	}
	return resp, nil
}

// groupFor returns the heartbeat's consumer group. For a member that is joining, it creates the group
// if necessary, or converts a classic one.
func (s *Type) groupFor(hb Heartbeat) (*Group, error) {
	if c := s.Live(hb.Group); c != nil {
		return c, nil
	}
	g := s.Find(hb.Group)
	if hb.MemberEpoch == 0 && classic.IsClassic(g) {
		return s.upgrade(hb.Group)
	}
	return nil, notAConsumerGroup(g, hb.Group)
}

func notAConsumerGroup(g *group.Group, id string) error {
	if g == nil {
		return refusal.New(kerr.GroupIDNotFound, "Group %s not found.", id)
	}
	return refusal.New(kerr.GroupIDNotFound, "Group %s is not a consumer group.", id)
}

func ownedPartitions(topics []kmsg.ConsumerGroupHeartbeatRequestTopic) assign.Set {
	var owned []assign.Partition
	for _, t := range topics {
		for _, index := range t.Partitions {
			owned = append(owned, assign.Partition{Topic: t.TopicID, Index: index})
		}
	}
	return assign.NewSet(owned)
}

// join serves a heartbeat with member epoch 0. The member may exist already, if it lost the response to
// its first join or was fenced.
func (c *Group) join(hb Heartbeat) (*member, string, error) {
	if hb.InstanceID != nil {
		// A static member can be replaced only after it has left with epoch -2. A classic static member
		// sends nothing when it stops, so it can always be replaced.
		static := c.byInstance[*hb.InstanceID]
		if static != nil && static.id != hb.MemberID &&
			static.current.epoch != staticLeaveEpoch && static.metadata.classic == nil {
			return nil, "", refusal.New(kerr.UnreleasedInstanceID,
				"Instance id %s still belongs to member %s.", *hb.InstanceID, static.id)
		}
	}
	m, why, err := c.addMember(hb.MemberID, hb.applyTo(memberMetadata{}))
	if err == nil {
		c.renewSession(m)
	}
	return m, why, err
}

// validateAndUpdate serves a heartbeat with a positive member epoch. It checks the epoch, renews the
// session and stores any change to the member's metadata. It also returns the reason to log if the
// group epoch is bumped.
func (c *Group) validateAndUpdate(hb Heartbeat, owns ownership) (*member, string, error) {
	m, err := c.find(hb.MemberID, hb.InstanceID)
	if err != nil {
		return nil, "", err
	}
	// The response that raised the member's epoch may have been lost. Accept its previous epoch then,
	// provided that it owns only partitions that are still assigned to it.
	a := &m.current
	missedAnswer := hb.MemberEpoch < a.epoch && hb.MemberEpoch == a.previousEpoch &&
		owns.reported && len(owns.partitions.Without(a.assigned)) == 0
	if hb.MemberEpoch != a.epoch && !missedAnswer {
		return nil, "", refusal.New(kerr.FencedMemberEpoch, "The member sent epoch %d and is at epoch %d. "+
			"It must give up all its partitions and join again.", hb.MemberEpoch, a.epoch)
	}
	c.renewSession(m)
	if hb.changesNothing(&m.metadata) {
		return m, becauseTopics, nil
	}
	why, err := c.update(m, hb.applyTo(m.metadata))
	return m, why, err
}

// changesNothing is a quick test for the usual heartbeat, which leaves out every optional field.
func (hb Heartbeat) changesNothing(md *memberMetadata) bool {
	return hb.RackID == nil && hb.RebalanceTimeoutMillis == -1 && hb.SubscribedTopicNames == nil &&
		hb.SubscribedTopicRegex == nil && hb.ServerAssignor == nil &&
		hb.ClientID == md.clientID && hb.ClientHost == md.clientHost && md.classic == nil
}

// applyTo returns a copy of md, updated with the fields that the heartbeat has.
func (hb Heartbeat) applyTo(md memberMetadata) *memberMetadata {
	md.clientID, md.clientHost = hb.ClientID, hb.ClientHost
	md.classic = nil
	md.instanceID, md.rackID = cmp.Or(hb.InstanceID, md.instanceID), cmp.Or(hb.RackID, md.rackID)
	md.regex = *cmp.Or(hb.SubscribedTopicRegex, &md.regex)
	md.assignor = *cmp.Or(hb.ServerAssignor, &md.assignor)
	if hb.RebalanceTimeoutMillis != -1 {
		md.rebalanceTimeoutMillis = hb.RebalanceTimeoutMillis
	}
	if hb.SubscribedTopicNames != nil {
		md.topics = sortedTopics(hb.SubscribedTopicNames)
	}
	return &md
}

// leave serves a heartbeat with a negative member epoch. With -1 it removes the member. With -2 a
// static member stays in the group and keeps its partitions, until a new member takes over its instance
// id or its session expires.
func (c *Group) leave(hb Heartbeat) error {
	m, err := c.find(hb.MemberID, hb.InstanceID)
	if err != nil {
		return err
	}
	if hb.MemberEpoch == leaveEpoch {
		return c.remove(becauseLeft, m)
	}
	left := m.current.with(staticLeaveEpoch, m.current.assigned, nil)
	if err := c.write(c.record(assignmentKeyType, m.id, left.encode())); err != nil {
		return err
	}
	c.scheduleRevocationTimeout(m)
	return nil
}

func (c *Group) heartbeatInterval(m *member) time.Duration {
	interval := c.state.Topics.Group(c.group.ID).HeartbeatInterval
	if m.current.unreleased || c.targetEpoch < c.epoch && len(m.current.assigned) == 0 {
		return min(interval, shortHeartbeatInterval)
	}
	return interval
}
