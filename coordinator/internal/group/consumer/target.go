package consumer

import (
	"encoding/binary"
	"slices"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/protocol"
)

// updateGroupEpoch bumps the group epoch if the assignor's input has changed: the members, their
// subscriptions or the subscribed topics. why and m are for the log and the history.
//
// It compares a hash of the input with the one in the epoch record, and does not rely on events. So it
// also notices a change that happened while the group had no coordinator, or one whose epoch record was
// lost in a failover.
func (c *Group) updateGroupEpoch(why string, m *member) error {
	version := c.state.Topics.Version()
	if c.inputChecked && c.topicsVersion == version {
		return nil
	}
	for _, regex := range sortedKeys(c.resolvedRegexes) {
		if c.subscribedRegexes[regex] == 0 {
			if err := c.write(c.record(regexKeyType, regex, nil)); err != nil {
				return err
			}
		}
	}
	inputHash := c.membersHash + c.lookUpTopics()
	if inputHash != c.inputHash || c.mustBump {
		if err := c.write(c.epochRecord(c.epoch+1, inputHash)); err != nil {
			return err
		}
		c.log("group is rebalancing", why, m)
		c.recordRebalance(why, m)
		c.state.rebalances.Add(1)
		c.state.ScheduleExpiryCheck(c.group)
	}
	c.inputChecked, c.topicsVersion = true, version
	c.mustBump = false
	return nil
}

// lookUpTopics refreshes c.topics and c.topicNames, and returns the topics' share of the input hash.
func (c *Group) lookUpTopics() (hash uint64) {
	c.topics, c.topicNames = map[string]assign.Topic{}, map[protocol.TopicID]string{}
	for name := range c.subscribedTopics {
		hash += c.lookUpTopic(name, "")
	}
	for regex, p := range c.resolvedRegexes {
		for _, name := range p.topics {
			hash += c.lookUpTopic(name, regex)
		}
	}
	return hash
}

func (c *Group) lookUpTopic(name, regex string) (hash uint64) {
	id, partitions, exists := c.state.Topics.Lookup(name)
	if !exists {
		return 0
	}
	c.topics[name], c.topicNames[id] = assign.Topic{ID: id, Partitions: partitions}, name
	return hashOf(append(binary.BigEndian.AppendUint32(id[:], uint32(partitions)), regex...))
}

// updateTargetAssignment runs the assignor if the assignment epoch is behind the group epoch. It runs
// it at most once per assignment interval, so that members which start together share one assignment
// (KIP-1263). The interval does not apply to a group with a single member.
func (c *Group) updateTargetAssignment() error {
	now := c.state.Env.Now().UnixMilli()
	interval := c.state.Topics.Group(c.group.ID).AssignmentInterval.Milliseconds()
	// An assignedAt in the future comes from a coordinator whose clock was ahead, and is ignored.
	tooSoon := c.assignedAt <= now && now < c.assignedAt+interval && len(c.members) > 1
	if c.targetEpoch >= c.epoch || tooSoon {
		return nil
	}
	ids := sortedKeys(c.members)
	input := make([]assign.Member, len(ids))
	for i, id := range ids {
		m := c.members[id]
		input[i] = assign.Member{
			ID: id, InstanceID: m.metadata.instanceID, Topics: c.topicsForAssignor(m),
			Current: m.target,
		}
	}
	// The assignment epoch is written last. If a failover leaves a mix of old and new targets, the next
	// coordinator finds that epoch behind and runs the assignor again. Until then, holders keeps two
	// members from getting the same partition.
	for i, target := range assign.Named(c.assignor())(input, c.topics) {
		if !slices.Equal(target, input[i].Current) {
			if err := c.write(c.record(targetKeyType, ids[i], encodeTarget(target))); err != nil {
				return err
			}
		}
	}
	return c.write(c.targetEpochRecord(c.epoch, now))
}

// assignor returns the name of the assignor that most members ask for. The order of
// group.consumer.assignors breaks a tie.
func (c *Group) assignor() string {
	return slices.MaxFunc(c.state.settings.Assignors, func(a, b string) int {
		return c.assignorVotes[a] - c.assignorVotes[b]
	})
}
