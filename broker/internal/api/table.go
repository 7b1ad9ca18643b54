package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/protocol"
)

// The three tables in this file list every API that is served. A row has the lowest and the highest
// version, the handler, and who may call it (access.go has the choices). Its key is that of the
// request which the handler takes.
//
// All but the private APIs are advertised. The versions are ours, never kmsg's: a version is added
// here once all of its fields work. The lowest stay at 0, where Kafka 4 has raised them, because
// clients in use still send those.

// table lists what only a broker's listeners serve.
func (b *BrokerHandler) table() []route {
	return []route{
		hot(kmsg.Produce, 0, 13, b.produce),
		hot(kmsg.Fetch, 4, 18, b.fetch),
		inline(0, 11, b.listOffsets, guard(guardListOffsets)),
		unlessStale(waiting(0, 13, b.describeMetadata, checkedInside)),
		waiting(0, 10, b.offsetCommit, guard(guardOffsetCommit)),
		waiting(0, 10, b.offsetFetch, guard(guardOffsetFetch)),
		unlessStale(waiting(0, 6, b.findCoordinator, guard(guardFindCoordinator))),
		waiting(0, 9, b.joinGroup, guard(guardJoinGroup)),
		waiting(0, 4, b.heartbeat, guard(guardHeartbeat)),
		waiting(0, 5, b.leaveGroup, guard(guardLeaveGroup)),
		waiting(0, 5, b.syncGroup, guard(guardSyncGroup)),
		waiting(0, 6, b.describeGroups, guard(guardDescribeGroups)),
		waiting(0, 5, b.listGroups, guard(guardListGroups)),
		waiting(0, 2, b.deleteRecords, guard(guardDeleteRecords)),
		waiting(0, 5, b.initProducerID, guard(guardInitProducerID)),
		inline(0, 4, b.offsetForLeaderEpoch, guard(guardOffsetForLeaderEpoch)),
		waiting(0, 5, b.addPartitionsToTxn, guard(guardAddPartitionsToTxn)),
		waiting(0, 4, b.addOffsetsToTxn, guard(guardAddOffsetsToTxn)),
		waiting(0, 5, b.endTxn, guard(guardEndTxn)),
		waiting(0, 2, b.writeTxnMarkers, guard(guardWriteTxnMarkers)),
		waiting(0, 6, b.txnOffsetCommit, guard(guardTxnOffsetCommit)),
		inline(0, 2, b.alterReplicaLogDirs, cluster(acl.Alter, refuseMoves)),
		inline(0, 5, b.describeLogDirs, cluster(acl.Describe, refuseDescribeLogDirs)),
		waiting(0, 3, b.deleteGroups, guard(guardDeleteGroups)),
		waiting(0, 0, b.offsetDelete, guard(guardOffsetDelete)),
		inline(0, 1, describeClientQuotas, cluster(acl.DescribeConfigs, refuseDescribeClientQuotas)),
		inline(0, 0, describeUserSCRAMCredentials, cluster(acl.Describe, refuseDescribeUserSCRAMCredentials)),
		unlessStale(inline(0, 2, describeBrokers, guard(guardDescribeBrokers))),
		inline(0, 0, b.describeProducers, guard(guardDescribeProducers)),
		waiting(0, 0, b.describeTransactions, guard(guardDescribeTransactions)),
		waiting(0, 2, b.listTransactions, guard(guardListTransactions)),
		waiting(0, 1, b.consumerGroupHeartbeat, guard(guardConsumerGroupHeartbeat)),
		waiting(0, 1, b.consumerGroupDescribe, guard(guardConsumerGroupDescribe)),
		inline(0, 1, listConfigResources, cluster(acl.DescribeConfigs, refuseListConfigResources)),
		unlessStale(inline(0, 0, describeTopicPartitions, checkedInside)),

		privateRow(protocol.RebalancesKey, jsonReply(decodeRebalances, guardRebalances, b.rebalances)),
		privateRow(protocol.BalanceKey, jsonReply(decodeBalance, guardBalance, balance)),
		privateRow(protocol.DisksKey, jsonReply(decodeDisks, guardDisks, b.disks)),
		privateRow(protocol.TopicsKey, jsonReply(decodeTopics, guardTopics, b.topics)),
		privateRow(protocol.LagKey, nodesOnly(b.lagCall)),
		privateRow(protocol.LendKey, nodesOnly(b.lendCall)),
	}
}

// controllerTable lists what only a controller's listeners serve.
func controllerTable() []route {
	return []route{
		inline(0, 2, describeControllers, guard(guardDescribeControllers)),

		privateRow(protocol.ControllerKey, nodesOnly(controllerCall)),
	}
}

// sharedTable lists what every listener serves.
func sharedTable() []route {
	return []route{
		inline(0, 1, saslHandshake, anyone),
		inline(0, 5, apiVersions, anyone),
		waiting(0, 7, forward, guard(guardCreateTopics)),
		waiting(0, 6, forward, guard(guardDeleteTopics)),
		inline(0, 3, describeACLs, cluster(acl.Describe, refuseDescribeACLs)),
		waiting(0, 3, alterACLs, admin[*kmsg.CreateACLsRequest](acl.Alter)),
		waiting(0, 3, alterACLs, admin[*kmsg.DeleteACLsRequest](acl.Alter)),
		inline(0, 4, describeConfigs, guard(guardDescribeConfigs)),
		waiting(0, 2, forward, guard(guardAlterConfigs)),
		inline(0, 2, saslAuthenticate, anyone),
		waiting(0, 3, forward, guard(guardCreatePartitions)),
		waiting(0, 2, forward, admin[*kmsg.ElectLeadersRequest](acl.Alter)),
		waiting(0, 1, forward, guard(guardIncrementalAlterConfigs)),
		waiting(0, 1, forward, admin[*kmsg.AlterPartitionAssignmentsRequest](acl.Alter)),
		waiting(0, 0, forward, admin[*kmsg.ListPartitionReassignmentsRequest](acl.Describe)),
		waiting(0, 1, forward, admin[*kmsg.AlterClientQuotasRequest](acl.AlterConfigs)),
		waiting(0, 0, alterUserSCRAMCredentials, admin[*kmsg.AlterUserSCRAMCredentialsRequest](acl.Alter)),
		waiting(0, 2, forward, admin[*kmsg.DescribeQuorumRequest](acl.Describe)),
		waiting(0, 2, forward, admin[*kmsg.UpdateFeaturesRequest](acl.Alter)),
		waiting(0, 0, forward, admin[*kmsg.UnregisterBrokerRequest](acl.Alter)),
		waiting(0, 1, forward, admin[*kmsg.AddRaftVoterRequest](acl.Alter)),
		waiting(0, 0, forward, admin[*kmsg.RemoveRaftVoterRequest](acl.Alter)),
		waiting(0, 0, forward, admin[*kmsg.UnregisterControllerRequest](acl.Alter)),
	}
}
