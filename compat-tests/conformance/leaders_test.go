package conformance

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const preferredElection, uncleanElection int8 = 0, 1

func (c *client) elect(kind int8, topics []kmsg.ElectLeadersRequestTopic) *kmsg.ElectLeadersResponse {
	c.Helper()
	return call[*kmsg.ElectLeadersResponse](c,
		&kmsg.ElectLeadersRequest{ElectionType: kind, Topics: topics, TimeoutMillis: forever})
}

func (c *client) electOne(kind int8, name string, partition int32) int16 {
	c.Helper()
	response := c.elect(kind, []kmsg.ElectLeadersRequestTopic{{Topic: name, Partitions: []int32{partition}}})
	c.ok("elect", response.ErrorCode)
	return only(c, only(c, response.Topics).Partitions).ErrorCode
}

func TestElectLeadersLeavesAHealthyLeaderAlone(t *testing.T) {
	all(kmsg.ElectLeaders).each(t, func(c *client) {
		topic := c.newTopic(1)
		for _, kind := range []int8{preferredElection, uncleanElection} {
			c.code("healthy", c.electOne(kind, topic.name, 0), kerr.ElectionNotNeeded)
			c.code("missing partition", c.electOne(kind, topic.name, 1), kerr.UnknownTopicOrPartition)
			c.code("missing topic", c.electOne(kind, uniqueName(), 0), kerr.UnknownTopicOrPartition)
		}
		everything := c.elect(preferredElection, nil)
		c.ok("all partitions", everything.ErrorCode)
		c.check(!slices.ContainsFunc(everything.Topics, func(t kmsg.ElectLeadersResponseTopic) bool {
			return len(t.Partitions) > 0
		}), "partitions that need no election are listed")
		if c.version >= 1 {
			c.code("unknown kind", c.elect(9, nil).ErrorCode, kerr.InvalidRequest)
		}
		equal(c, "leader epoch", only(c, c.describe(topic.name).Partitions).LeaderEpoch, 0)
	})
}

// reassign returns the partition's error code. Nil replicas cancel a reassignment.
func (c *client) reassign(name string, partition int32, replicas []int32) int16 {
	c.Helper()
	response := call[*kmsg.AlterPartitionAssignmentsResponse](c, &kmsg.AlterPartitionAssignmentsRequest{
		TimeoutMillis: forever, AllowReplicationFactorChange: true,
		Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{
			Topic: name,
			Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{
				{Partition: partition, Replicas: replicas},
			},
		}},
	})
	c.ok("reassign", response.ErrorCode)
	equal(c, "replication factor may change", response.AllowReplicationFactorChange, true)
	return only(c, only(c, response.Topics).Partitions).ErrorCode
}

func TestAlterPartitionReassignmentsChecksItsTarget(t *testing.T) {
	all(kmsg.AlterPartitionAssignments).each(t, func(c *client) {
		name, here := c.newTopic(1).name, []int32{nodeID}
		c.code("to where it is", c.reassign(name, 0, here), nil)
		c.code("nothing to cancel", c.reassign(name, 0, nil), kerr.NoReassignmentInProgress)
		c.code("missing partition", c.reassign(name, 1, here), kerr.UnknownTopicOrPartition)
		c.code("missing topic", c.reassign(uniqueName(), 0, here), kerr.UnknownTopicOrPartition)
		for _, replicas := range [][]int32{{}, {7}, {-1}, {nodeID, nodeID}} {
			c.code(show(replicas), c.reassign(name, 0, replicas), kerr.InvalidReplicaAssignment)
		}
		equal(c, "replicas", only(c, c.describe(name).Partitions).Replicas, here)
	})
}

func TestListPartitionReassignmentsOmitsPartitionsThatAreNotMoving(t *testing.T) {
	all(kmsg.ListPartitionReassignments).each(t, func(c *client) {
		name := c.newTopic(1).name
		for _, c := range c.onBothListeners() {
			for _, topics := range [][]kmsg.ListPartitionReassignmentsRequestTopic{
				nil,
				{{Topic: name, Partitions: []int32{0, 1}}, {Topic: uniqueName(), Partitions: []int32{0}}},
			} {
				response := call[*kmsg.ListPartitionReassignmentsResponse](c,
					&kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: forever, Topics: topics})
				c.code("list", response.ErrorCode, nil)
				equal(c, "topics", len(response.Topics), 0)
			}
		}
	})
}
