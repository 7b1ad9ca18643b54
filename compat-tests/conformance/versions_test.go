package conformance

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// A span is a range of versions of one API, ends included.
type span struct {
	key      kmsg.Key
	from, to int16
}

type versionTable map[kmsg.Key]span

// apis lists what Ottla serves on a client listener. Every highest version is Kafka 4.4's.
func apis() versionTable {
	table := versionTable{}
	for _, s := range []span{
		{kmsg.Produce, 0, 13},
		{kmsg.Fetch, 4, 18},
		{kmsg.ListOffsets, 0, 11},
		{kmsg.Metadata, 0, 13},
		{kmsg.OffsetCommit, 0, 10},
		{kmsg.OffsetFetch, 0, 10},
		{kmsg.FindCoordinator, 0, 6},
		{kmsg.JoinGroup, 0, 9},
		{kmsg.Heartbeat, 0, 4},
		{kmsg.LeaveGroup, 0, 5},
		{kmsg.SyncGroup, 0, 5},
		{kmsg.DescribeGroups, 0, 6},
		{kmsg.ListGroups, 0, 5},
		{kmsg.SASLHandshake, 0, 1},
		{kmsg.ApiVersions, 0, 5},
		{kmsg.CreateTopics, 0, 7},
		{kmsg.DeleteTopics, 0, 6},
		{kmsg.DeleteRecords, 0, 2},
		{kmsg.InitProducerID, 0, 5},
		{kmsg.OffsetForLeaderEpoch, 0, 4},
		{kmsg.AddPartitionsToTxn, 0, 5},
		{kmsg.AddOffsetsToTxn, 0, 4},
		{kmsg.EndTxn, 0, 5},
		{kmsg.WriteTxnMarkers, 0, 2},
		{kmsg.TxnOffsetCommit, 0, 6},
		{kmsg.DescribeACLs, 0, 3},
		{kmsg.CreateACLs, 0, 3},
		{kmsg.DeleteACLs, 0, 3},
		{kmsg.DescribeConfigs, 0, 4},
		{kmsg.AlterConfigs, 0, 2},
		{kmsg.AlterReplicaLogDirs, 0, 2},
		{kmsg.DescribeLogDirs, 0, 5},
		{kmsg.SASLAuthenticate, 0, 2},
		{kmsg.CreatePartitions, 0, 3},
		{kmsg.DeleteGroups, 0, 3},
		{kmsg.ElectLeaders, 0, 2},
		{kmsg.IncrementalAlterConfigs, 0, 1},
		{kmsg.AlterPartitionAssignments, 0, 1},
		{kmsg.ListPartitionReassignments, 0, 0},
		{kmsg.OffsetDelete, 0, 0},
		{kmsg.DescribeClientQuotas, 0, 1},
		{kmsg.AlterClientQuotas, 0, 1},
		{kmsg.DescribeUserSCRAMCredentials, 0, 0},
		{kmsg.AlterUserSCRAMCredentials, 0, 0},
		{kmsg.DescribeQuorum, 0, 2},
		{kmsg.UpdateFeatures, 0, 2},
		{kmsg.DescribeCluster, 0, 2},
		{kmsg.DescribeProducers, 0, 0},
		{kmsg.UnregisterBroker, 0, 0},
		{kmsg.DescribeTransactions, 0, 0},
		{kmsg.ListTransactions, 0, 2},
		{kmsg.ConsumerGroupHeartbeat, 0, 1},
		{kmsg.ConsumerGroupDescribe, 0, 1},
		{kmsg.ListConfigResources, 0, 1},
		{kmsg.DescribeTopicPartitions, 0, 0},
		{kmsg.AddRaftVoter, 0, 1},
		{kmsg.RemoveRaftVoter, 0, 0},
		{kmsg.UnregisterController, 0, 0},
	} {
		table[s.key] = s
	}
	return table
}

// lowestOnKafka4 is the oldest version of an API that Kafka 4.4 serves.
func lowestOnKafka4(key kmsg.Key) int16 {
	switch key {
	case kmsg.Produce: // advertised from 0 all the same
		return 3
	case kmsg.OffsetCommit, kmsg.CreateTopics, kmsg.OffsetForLeaderEpoch:
		return 2
	case kmsg.ListOffsets, kmsg.OffsetFetch, kmsg.DeleteTopics, kmsg.DescribeConfigs,
		kmsg.AlterReplicaLogDirs, kmsg.DescribeLogDirs, kmsg.WriteTxnMarkers, kmsg.DescribeACLs, kmsg.CreateACLs, kmsg.DeleteACLs:
		return 1
	}
	return apis()[key].from
}

// all spans every version of an API.
func all(key kmsg.Key) span { return apis()[key] }

// latest spans an API's highest version, for behaviour that no version changes.
func latest(key kmsg.Key) span { return all(key).since(all(key).to) }

func (s span) since(version int16) span { return span{s.key, version, s.to} }
func (s span) until(version int16) span { return span{s.key, s.from, version} }

// onTarget narrows s to the versions for which the target is the subject or the reference.
func (s span) onTarget() span {
	switch target.product {
	case harness.Kafka44:
		s.from = max(s.from, lowestOnKafka4(s.key))
	case harness.Kafka39:
		s.to = min(s.to, lowestOnKafka4(s.key)-1)
		if s.key == kmsg.OffsetCommit || s.key == kmsg.OffsetFetch {
			s.from = max(s.from, 1) // v0 kept offsets in ZooKeeper
		}
	}
	return s
}

// each runs a case once per version, in parallel with other cases.
func (s span) each(t *testing.T, body func(*client)) {
	t.Parallel()
	s.run(t, func(c *client) {
		c.Parallel()
		body(c)
	})
}

// run runs a case once per version. A top-level test that calls it runs alone, as one that changes
// the whole cluster must.
func (s span) run(t *testing.T, body func(*client)) {
	s = s.onTarget()
	if s.from > s.to {
		t.Skipf("%s is not the reference for these versions", target.product)
	}
	for version := s.from; version <= s.to; version++ {
		t.Run(fmt.Sprintf("v%d", version), func(t *testing.T) {
			c := &client{T: t, link: &link{address: target.bootstrap}, key: s.key, version: version}
			body(c)
		})
	}
}
