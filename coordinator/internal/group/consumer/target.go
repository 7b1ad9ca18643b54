package consumer

import (
	"encoding/binary"
	"slices"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/protocol"
)

// refresh raises the group's epoch if the assignor's input has changed since the last one. It goes
// by a fingerprint and not by events, so it also notices what happened while no coordinator was
// there, and a change whose new epoch was lost in a failover.
func (c *Group) refresh(why string, m *member) error {
	version := c.state.Topics.Version()
	if c.fresh && c.version == version {
		return nil
	}
	for _, regex := range sortedKeys(c.patterns) {
		if c.regexes[regex] == 0 {
			if err := c.write(c.record(patternKeyType, regex, nil)); err != nil {
				return err
			}
		}
	}
	if fingerprint := c.digest + c.lookUpTopics(); fingerprint != c.fingerprint || c.mustBump {
		if err := c.write(c.epochRecord(c.epoch+1, fingerprint)); err != nil {
			return err
		}
		c.log("group is rebalancing", why, m)
		c.recordRebalance(why, m)
		c.state.rebalances.Add(1)
		c.state.Changed(c.group)
	}
	c.fresh, c.version, c.mustBump = true, version, false
	return nil
}

// lookUpTopics finds the subscribed topics, and returns their share of the fingerprint.
func (c *Group) lookUpTopics() (digest uint64) {
	c.topics, c.topicNames = map[string]assign.Topic{}, map[protocol.TopicID]string{}
	for name := range c.names {
		digest += c.lookUpTopic(name, "")
	}
	for regex, p := range c.patterns {
		for _, name := range p.topics {
			digest += c.lookUpTopic(name, regex)
		}
	}
	return digest
}

func (c *Group) lookUpTopic(name, regex string) (digest uint64) {
	id, partitions, exists := c.state.Topics.Lookup(name)
	if !exists {
		return 0
	}
	c.topics[name], c.topicNames[id] = assign.Topic{ID: id, Partitions: partitions}, name
	return digestOf(append(binary.BigEndian.AppendUint32(id[:], uint32(partitions)), regex...))
}

// retarget runs the assignor if the target is behind the group, unless it ran too recently
// (KIP-1263). A lone member has nobody to wait for.
func (c *Group) retarget() error {
	now := c.state.Env.Now().UnixMilli()
	interval := c.state.Topics.Group(c.group.ID).AssignmentInterval.Milliseconds()
	// A time in the future is from a coordinator whose clock is ahead, and must not stall this one.
	tooSoon := c.assignedAt <= now && now < c.assignedAt+interval && len(c.members) > 1
	if c.targetEpoch >= c.epoch || tooSoon {
		return nil
	}
	ids := sortedKeys(c.members)
	input := make([]assign.Member, len(ids))
	for i, id := range ids {
		m := c.members[id]
		input[i] = assign.Member{
			ID: id, InstanceID: m.metadata.instanceID, Topics: c.plannedTopics(m),
			Current: m.target,
		}
	}
	// Should a failover leave a mix of old and new targets, the next coordinator finds the target's
	// epoch behind and starts again. Meanwhile holders keeps two members from sharing a partition.
	for i, target := range assign.Named(c.assignor())(input, c.topics) {
		if !slices.Equal(target, input[i].Current) {
			if err := c.write(c.record(targetKeyType, ids[i], encodeTarget(target))); err != nil {
				return err
			}
		}
	}
	return c.write(c.targetEpochRecord(c.epoch, now))
}

// assignor returns the one with the most votes. The broker's order breaks a tie.
func (c *Group) assignor() string {
	return slices.MaxFunc(c.state.settings.Assignors, func(a, b string) int {
		return c.assignors[a] - c.assignors[b]
	})
}
