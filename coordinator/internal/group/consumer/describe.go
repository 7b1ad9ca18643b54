package consumer

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/internal/refusal"
)

// DescribeRefusal is the answer for a group that ConsumerGroupDescribe cannot describe.
func DescribeRefusal(id string, err error) kmsg.ConsumerGroupDescribeResponseGroup {
	described := kmsg.NewConsumerGroupDescribeResponseGroup()
	described.Group, described.ErrorCode, described.ErrorMessage = id, shard.Code(err), refusal.Message(err)
	return described
}

// Describe returns a consumer group and its members, sorted by member id.
func (s *Type) Describe(id string) kmsg.ConsumerGroupDescribeResponseGroup {
	c := s.Live(id)
	if c == nil {
		return DescribeRefusal(id, notAConsumerGroup(s.Find(id), id))
	}
	described := kmsg.NewConsumerGroupDescribeResponseGroup()
	described.Group, described.State, described.AssignorName = id, c.phase(), c.assignor()
	described.Epoch, described.AssignmentEpoch = c.epoch, c.targetEpoch
	for _, memberID := range sortedKeys(c.members) {
		m := c.members[memberID]
		out := kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: m.id, InstanceID: m.metadata.instanceID, RackID: m.metadata.rackID,
			MemberEpoch: m.current.epoch, ClientID: m.metadata.clientID, ClientHost: m.metadata.clientHost,
			SubscribedTopics: m.metadata.topics, SubscribedTopicRegex: new(m.metadata.regex),
			Assignment: s.describeSet(m.current.assigned), TargetAssignment: s.describeSet(m.target),
		}
		if m.metadata.classic == nil {
			out.MemberType = 1
		}
		described.Members = append(described.Members, out)
	}
	return described
}

func (s *Type) describeSet(partitions assign.Set) (described kmsg.Assignment) {
	for id, indexes := range partitions.ByTopic() {
		if name, exists := s.Topics.Name(id); exists {
			described.TopicPartitions = append(described.TopicPartitions,
				kmsg.AssignmentTopicPartition{TopicID: id, Topic: name, Partitions: indexes})
		}
	}
	return described
}
