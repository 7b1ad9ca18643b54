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

// eagerInterval is how soon a member asks again while it waits for partitions. Nobody reads a
// partition between its release and the next heartbeat of its new owner.
const eagerInterval = 250 * time.Millisecond

// A Heartbeat is a well-formed ConsumerGroupHeartbeat request that has a member id, and what the broker
// knows about its sender.
type Heartbeat struct {
	*kmsg.ConsumerGroupHeartbeatRequest
	ClientID, ClientHost string
	// Match is nil until the group asks for one.
	Match *Match
}

// A HeartbeatAnswer has a response, or else a regular expression. Then nothing has changed, and the
// heartbeat must be made again with a match, which takes too long to find here.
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

// unmatchedRegex returns the regular expression for which the heartbeat needs a match and has none.
func (s *Type) unmatchedRegex(hb Heartbeat) string {
	regex := text(hb.SubscribedTopicRegex)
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

	owns := report{given: hb.Topics != nil, owned: ownedPartitions(hb.Topics)}
	var m *member
	var why string
	if hb.MemberEpoch == 0 {
		m, why, err = c.join(hb)
	} else {
		m, why, err = c.resume(hb, owns)
	}
	if err == nil && hb.Match != nil && hb.Match.Regex == m.metadata.regex {
		err = c.adopt(m, hb.Match)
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
	// A client sends every field again after an error, which may have hidden an assignment from it.
	full := hb.RebalanceTimeoutMillis != -1 && owns.given && (hb.SubscribedTopicNames != nil || hb.SubscribedTopicRegex != nil)
	if full || !slices.Equal(before, m.current.assigned) {
		resp.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
		for topic, indexes := range m.current.assigned.ByTopic() {
			resp.Assignment.Topics = append(resp.Assignment.Topics,
				kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: topic, Partitions: indexes})
		}
	}
	return resp, nil
}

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

// join also serves a member that is there already: its answer was lost, or it was fenced.
func (c *Group) join(hb Heartbeat) (*member, string, error) {
	if hb.InstanceID != nil {
		// A classic static member does not say when it stops, so it can always be replaced.
		holder := c.byInstance[*hb.InstanceID]
		if holder != nil && holder.id != hb.MemberID && holder.current.epoch != awayEpoch && holder.metadata.classic == nil {
			return nil, "", refusal.New(kerr.UnreleasedInstanceID,
				"Instance id %s still belongs to member %s.", *hb.InstanceID, holder.id)
		}
	}
	m, why, err := c.admit(hb.MemberID, hb.applyTo(memberMetadata{}))
	if err == nil {
		c.renewSession(m)
	}
	return m, why, err
}

func (c *Group) resume(hb Heartbeat, owns report) (*member, string, error) {
	m, err := c.find(hb.MemberID, hb.InstanceID)
	if err != nil {
		return nil, "", err
	}
	// The answer that raised the epoch may have been lost. Then the member is one epoch behind,
	// and owns nothing that it should not.
	h := &m.current
	missedAnswer := hb.MemberEpoch < h.epoch && hb.MemberEpoch == h.previousEpoch &&
		owns.given && len(owns.owned.Without(h.assigned)) == 0
	if hb.MemberEpoch != h.epoch && !missedAnswer {
		return nil, "", refusal.New(kerr.FencedMemberEpoch, "The member sent epoch %d and is at epoch %d. "+
			"It must give up all its partitions and join again.", hb.MemberEpoch, h.epoch)
	}
	c.renewSession(m)
	if hb.changesNothing(&m.metadata) {
		return m, becauseTopics, nil
	}
	why, err := c.update(m, hb.applyTo(m.metadata))
	return m, why, err
}

// changesNothing is a quick test for the usual heartbeat, which leaves every field out.
func (hb Heartbeat) changesNothing(p *memberMetadata) bool {
	return hb.RackID == nil && hb.RebalanceTimeoutMillis == -1 && hb.SubscribedTopicNames == nil &&
		hb.SubscribedTopicRegex == nil && hb.ServerAssignor == nil &&
		hb.ClientID == p.clientID && hb.ClientHost == p.clientHost && p.classic == nil
}

// applyTo returns p with the fields that the heartbeat has.
func (hb Heartbeat) applyTo(p memberMetadata) *memberMetadata {
	p.clientID, p.clientHost, p.classic = hb.ClientID, hb.ClientHost, nil
	p.instanceID, p.rackID = cmp.Or(hb.InstanceID, p.instanceID), cmp.Or(hb.RackID, p.rackID)
	p.regex, p.assignor = *cmp.Or(hb.SubscribedTopicRegex,
		&p.regex), *cmp.Or(hb.ServerAssignor, &p.assignor)
	if hb.RebalanceTimeoutMillis != -1 {
		p.rebalanceTimeoutMillis = hb.RebalanceTimeoutMillis
	}
	if hb.SubscribedTopicNames != nil {
		p.topics = subscription(hb.SubscribedTopicNames)
	}
	return &p
}

// leave removes a member. A static member that will be back keeps its partitions instead, until a
// successor takes them or its session ends.
func (c *Group) leave(hb Heartbeat) error {
	m, err := c.find(hb.MemberID, hb.InstanceID)
	if err != nil {
		return err
	}
	if hb.MemberEpoch == leaveEpoch {
		return c.remove(becauseLeft, m)
	}
	away := m.current.with(awayEpoch, m.current.assigned, nil)
	if err := c.write(c.record(assignmentKeyType, m.id, away.encode())); err != nil {
		return err
	}
	c.watchRevocation(m)
	return nil
}

func (c *Group) heartbeatInterval(m *member) time.Duration {
	interval := c.state.Topics.Group(c.group.ID).HeartbeatInterval
	if m.current.waiting || c.targetEpoch < c.epoch && len(m.current.assigned) == 0 {
		return min(interval, eagerInterval)
	}
	return interval
}
