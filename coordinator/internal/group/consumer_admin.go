package group

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// DescribeRefusal is the answer for a group that ConsumerGroupDescribe cannot describe.
func DescribeRefusal(id string, err error) kmsg.ConsumerGroupDescribeResponseGroup {
	described := kmsg.NewConsumerGroupDescribeResponseGroup()
	described.Group, described.ErrorCode, described.ErrorMessage = id, shard.Code(err), explanation(err)
	return described
}

// DescribeConsumers returns a consumer group and its members, by id.
func (s *State) DescribeConsumers(id string) kmsg.ConsumerGroupDescribeResponseGroup {
	c := s.groups[id].modern()
	if c == nil {
		return DescribeRefusal(id, notAConsumerGroup(s.groups[id], id))
	}
	described := kmsg.NewConsumerGroupDescribeResponseGroup()
	described.Group, described.State, described.AssignorName = id, string(c.phase()), c.assignor()
	described.Epoch, described.AssignmentEpoch = c.epoch, c.targetEpoch
	for _, memberID := range sortedKeys(c.members) {
		m := c.members[memberID]
		out := kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: m.id, InstanceID: m.profile.instanceID, RackID: m.profile.rackID,
			MemberEpoch: m.holding.epoch, ClientID: m.profile.clientID, ClientHost: m.profile.clientHost,
			SubscribedTopics: m.profile.topics, SubscribedTopicRegex: new(m.profile.regex),
			Assignment: s.describeSet(m.holding.assigned), TargetAssignment: s.describeSet(m.target),
		}
		if m.profile.classic == nil {
			out.MemberType = 1
		}
		described.Members = append(described.Members, out)
	}
	return described
}

func (s *State) describeSet(partitions assign.Set) (described kmsg.Assignment) {
	for id, indexes := range partitions.ByTopic() {
		if name, exists := s.topics.Name(id); exists {
			described.TopicPartitions = append(described.TopicPartitions,
				kmsg.AssignmentTopicPartition{TopicID: id, Topic: name, Partitions: indexes})
		}
	}
	return described
}

// admitCommit accepts an older epoch than the member's for partitions that it has held ever since
// then, because a commit may cross a heartbeat that raises the epoch (KIP-1251).
func (c *consumerGroup) admitCommit(commit Commit) error {
	if commit.Generation < 0 && len(c.members) == 0 || commit.transactional && commit.anonymous() {
		return nil
	}
	m, err := c.find(commit.MemberID, nil)
	switch {
	case err != nil:
		return err
	case commit.KnowsNoEpochs && m.profile.classic == nil:
		return kerr.UnsupportedVersion
	case commit.Generation > m.holding.epoch:
		return m.staleEpoch()
	case commit.Generation == m.holding.epoch:
		return nil
	}
	for _, o := range commit.Offsets {
		since, held := m.holding.since[assign.Partition{Topic: o.TopicID, Index: o.Partition}]
		if !held || commit.Generation < since {
			return m.staleEpoch()
		}
	}
	return nil
}

func (m *consumer) staleEpoch() error {
	if m.profile.classic != nil {
		return kerr.IllegalGeneration
	}
	return kerr.StaleMemberEpoch
}

// AdmitFetch checks the member that an OffsetFetch names, if it names one of a consumer group.
func (s *State) AdmitFetch(id string, memberID *string, epoch int32) error {
	c := s.groups[id].modern()
	if c == nil || text(memberID) == "" && epoch < 0 {
		return nil
	}
	m, err := c.find(text(memberID), nil)
	if err == nil && epoch != m.holding.epoch {
		return m.staleEpoch()
	}
	return err
}
