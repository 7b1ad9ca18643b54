package group

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// eagerInterval is how soon a member asks again while it waits for partitions. Nobody reads a
// partition between its release and the next heartbeat of its new owner.
const eagerInterval = 250 * time.Millisecond

// A Beat is a well-formed ConsumerGroupHeartbeat request that has a member id, and what the broker
// knows about its sender.
type Beat struct {
	*kmsg.ConsumerGroupHeartbeatRequest
	ClientID, ClientHost string
	// Match is nil until the group asks for one.
	Match *Match
}

// A BeatAnswer has a response, or else a regular expression. Then nothing has changed, and the
// beat must be made again with a match, which takes too long to find here.
type BeatAnswer struct {
	Response *kmsg.ConsumerGroupHeartbeatResponse
	Regex    string
}

// BeatRefusal is the answer to a heartbeat that failed.
func BeatRefusal(err error) *kmsg.ConsumerGroupHeartbeatResponse {
	return &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: shard.Code(err), ErrorMessage: explanation(err)}
}

// ConsumerHeartbeat serves ConsumerGroupHeartbeat.
func (s *State) ConsumerHeartbeat(b Beat) BeatAnswer {
	if regex := s.unmatchedRegex(b); regex != "" {
		return BeatAnswer{Regex: regex}
	}
	resp, err := s.beat(b)
	if err != nil {
		resp = BeatRefusal(err)
	}
	return BeatAnswer{Response: resp}
}

// unmatchedRegex returns the regular expression for which the beat needs a match and has none.
func (s *State) unmatchedRegex(b Beat) string {
	regex := text(b.SubscribedTopicRegex)
	if c := s.groups[b.Group].modern(); c != nil && b.MemberEpoch > 0 && b.SubscribedTopicRegex == nil {
		if m := c.members[b.MemberID]; m != nil && c.needsMatch(m) {
			regex = m.profile.regex
		}
	}
	if b.MemberEpoch < 0 || b.Match != nil && b.Match.Regex == regex {
		return ""
	}
	return regex
}

func (s *State) beat(b Beat) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
	c, err := s.consumerGroupFor(b)
	if err != nil {
		return nil, err
	}
	if b.MemberEpoch < 0 {
		return &kmsg.ConsumerGroupHeartbeatResponse{MemberID: &b.MemberID, MemberEpoch: b.MemberEpoch}, c.leave(b)
	}

	owns := report{given: b.Topics != nil, owned: ownedPartitions(b.Topics)}
	var m *consumer
	var why string
	if b.MemberEpoch == 0 {
		m, why, err = c.join(b)
	} else {
		m, why, err = c.resume(b, owns)
	}
	if err == nil && b.Match != nil && b.Match.Regex == m.profile.regex {
		err = c.adopt(m, b.Match)
	}
	if err != nil {
		return nil, err
	}
	before := m.holding.assigned
	if err := c.reconcile(m, owns, why); err != nil {
		return nil, err
	}

	resp := &kmsg.ConsumerGroupHeartbeatResponse{
		MemberID: &b.MemberID, MemberEpoch: m.holding.epoch,
		HeartbeatIntervalMillis: int32(c.heartbeatInterval(m).Milliseconds()),
	}
	// A client sends every field again after an error, which may have hidden an assignment from it.
	full := b.RebalanceTimeoutMillis != -1 && owns.given && (b.SubscribedTopicNames != nil || b.SubscribedTopicRegex != nil)
	if full || !slices.Equal(before, m.holding.assigned) {
		resp.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
		for topic, indexes := range m.holding.assigned.ByTopic() {
			resp.Assignment.Topics = append(resp.Assignment.Topics,
				kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: topic, Partitions: indexes})
		}
	}
	return resp, nil
}

func (s *State) consumerGroupFor(b Beat) (*consumerGroup, error) {
	g := s.groups[b.Group]
	switch {
	case g.modern() != nil:
		return g.consumers, nil
	case b.MemberEpoch == 0:
		return s.upgrade(b.Group)
	}
	return nil, notAConsumerGroup(g, b.Group)
}

func notAConsumerGroup(g *group, id string) error {
	if g == nil {
		return Refuse(kerr.GroupIDNotFound, "Group %s not found.", id)
	}
	return Refuse(kerr.GroupIDNotFound, "Group %s is not a consumer group.", id)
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
func (c *consumerGroup) join(b Beat) (*consumer, string, error) {
	if b.InstanceID != nil {
		// A classic static member does not say when it stops, so it can always be replaced.
		holder := c.byInstance[*b.InstanceID]
		if holder != nil && holder.id != b.MemberID && holder.holding.epoch != awayEpoch && holder.profile.classic == nil {
			return nil, "", Refuse(kerr.UnreleasedInstanceID,
				"Instance id %s still belongs to member %s.", *b.InstanceID, holder.id)
		}
	}
	m, why, err := c.admit(b.MemberID, b.applyTo(profile{}))
	if err == nil {
		c.renewSession(m)
	}
	return m, why, err
}

func (c *consumerGroup) resume(b Beat, owns report) (*consumer, string, error) {
	m, err := c.find(b.MemberID, b.InstanceID)
	if err != nil {
		return nil, "", err
	}
	// The answer that raised the epoch may have been lost. Then the member is one epoch behind,
	// and owns nothing that it should not.
	h := &m.holding
	missedAnswer := b.MemberEpoch < h.epoch && b.MemberEpoch == h.previousEpoch &&
		owns.given && len(owns.owned.Without(h.assigned)) == 0
	if b.MemberEpoch != h.epoch && !missedAnswer {
		return nil, "", Refuse(kerr.FencedMemberEpoch, "The member sent epoch %d and is at epoch %d. "+
			"It must give up all its partitions and join again.", b.MemberEpoch, h.epoch)
	}
	c.renewSession(m)
	if b.changesNothing(&m.profile) {
		return m, becauseTopics, nil
	}
	why, err := c.update(m, b.applyTo(m.profile))
	return m, why, err
}

// changesNothing is a quick test for the usual heartbeat, which leaves every field out.
func (b Beat) changesNothing(p *profile) bool {
	return b.RackID == nil && b.RebalanceTimeoutMillis == -1 && b.SubscribedTopicNames == nil &&
		b.SubscribedTopicRegex == nil && b.ServerAssignor == nil &&
		b.ClientID == p.clientID && b.ClientHost == p.clientHost && p.classic == nil
}

// applyTo returns p with the fields that the beat has.
func (b Beat) applyTo(p profile) *profile {
	p.clientID, p.clientHost, p.classic = b.ClientID, b.ClientHost, nil
	p.instanceID, p.rackID = cmp.Or(b.InstanceID, p.instanceID), cmp.Or(b.RackID, p.rackID)
	p.regex, p.assignor = *cmp.Or(b.SubscribedTopicRegex, &p.regex), *cmp.Or(b.ServerAssignor, &p.assignor)
	if b.RebalanceTimeoutMillis != -1 {
		p.rebalanceTimeoutMillis = b.RebalanceTimeoutMillis
	}
	if b.SubscribedTopicNames != nil {
		p.topics = subscription(b.SubscribedTopicNames)
	}
	return &p
}

// leave removes a member. A static member that will be back keeps its partitions instead, until a
// successor takes them or its session ends.
func (c *consumerGroup) leave(b Beat) error {
	m, err := c.find(b.MemberID, b.InstanceID)
	if err != nil {
		return err
	}
	if b.MemberEpoch == leaveEpoch {
		return c.remove(becauseLeft, m)
	}
	away := m.holding.with(awayEpoch, m.holding.assigned, nil)
	if err := c.write(c.record(holdingKeyType, m.id, away.encode())); err != nil {
		return err
	}
	c.watchRevocation(m)
	return nil
}

func (c *consumerGroup) heartbeatInterval(m *consumer) time.Duration {
	interval := c.state.topics.Group(c.group.id).HeartbeatInterval
	if m.holding.waiting || c.targetEpoch < c.epoch && len(m.holding.assigned) == 0 {
		return min(interval, eagerInterval)
	}
	return interval
}
