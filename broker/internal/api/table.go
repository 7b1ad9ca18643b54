package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/protocol"
)

// The three tables in this file list every API that is served. A row gives the kind of route (see
// route.go), the lowest and the highest version, the handler, and the access rule (see access.go). Its
// API key follows from the type of request that the handler takes.
//
// All but the private APIs are advertised. A version is added here once all of its fields work, not when
// kmsg learns it. Most lowest versions stay at 0, although Kafka 4 has raised them, because clients in
// use still send those.

// table lists what only a broker's listeners serve.
func (b *BrokerHandler) table() []route {
	return []route{
		dataPath(kmsg.Produce, 0, 13, b.produce),
		dataPath(kmsg.Fetch, 4, 18, b.fetch),
		inline(0, 11, b.listOffsets, checkedBy(authorizeListOffsets)),
		unlessStale(blocking(0, 13, b.describeMetadata, checkedInside)),
		blocking(0, 10, b.offsetCommit, checkedBy(authorizeOffsetCommit)),
		blocking(0, 10, b.offsetFetch, checkedBy(authorizeOffsetFetch)),
		unlessStale(blocking(0, 6, b.findCoordinator, checkedBy(authorizeFindCoordinator))),
		blocking(0, 9, b.joinGroup, checkedBy(authorizeJoinGroup)),
		blocking(0, 4, b.heartbeat, checkedBy(authorizeHeartbeat)),
		blocking(0, 5, b.leaveGroup, checkedBy(authorizeLeaveGroup)),
		blocking(0, 5, b.syncGroup, checkedBy(authorizeSyncGroup)),
		blocking(0, 6, b.describeGroups, checkedBy(authorizeDescribeGroups)),
		blocking(0, 5, b.listGroups, checkedBy(authorizeListGroups)),
		blocking(0, 2, b.deleteRecords, checkedBy(authorizeDeleteRecords)),
		blocking(0, 5, b.initProducerID, checkedBy(authorizeInitProducerID)),
		inline(0, 4, b.offsetForLeaderEpoch, checkedBy(authorizeOffsetForLeaderEpoch)),
		blocking(0, 5, b.addPartitionsToTxn, checkedBy(authorizeAddPartitionsToTxn)),
		blocking(0, 4, b.addOffsetsToTxn, checkedBy(authorizeAddOffsetsToTxn)),
		blocking(0, 5, b.endTxn, checkedBy(authorizeEndTxn)),
		blocking(0, 2, b.writeTxnMarkers, checkedBy(authorizeWriteTxnMarkers)),
		blocking(0, 6, b.txnOffsetCommit, checkedBy(authorizeTxnOffsetCommit)),
		inline(0, 2, b.alterReplicaLogDirs, onCluster(acl.Alter, refuseMoves)),
		inline(0, 5, b.describeLogDirs, onCluster(acl.Describe, refuseDescribeLogDirs)),
		blocking(0, 3, b.deleteGroups, checkedBy(authorizeDeleteGroups)),
		blocking(0, 0, b.offsetDelete, checkedBy(authorizeOffsetDelete)),
		inline(0, 1, describeClientQuotas, onCluster(acl.DescribeConfigs, refuseDescribeClientQuotas)),
		inline(0, 0, describeUserSCRAMCredentials, onCluster(acl.Describe, refuseDescribeUserSCRAMCredentials)),
		unlessStale(inline(0, 2, describeBrokers, checkedBy(authorizeDescribeBrokers))),
		inline(0, 0, b.describeProducers, checkedBy(authorizeDescribeProducers)),
		blocking(0, 0, b.describeTransactions, checkedBy(authorizeDescribeTransactions)),
		blocking(0, 2, b.listTransactions, checkedBy(authorizeListTransactions)),
		blocking(0, 1, b.consumerGroupHeartbeat, checkedBy(authorizeConsumerGroupHeartbeat)),
		blocking(0, 1, b.consumerGroupDescribe, checkedBy(authorizeConsumerGroupDescribe)),
		inline(0, 1, listConfigResources, onCluster(acl.DescribeConfigs, refuseListConfigResources)),
		unlessStale(inline(0, 0, describeTopicPartitions, checkedInside)),

		privateRow(protocol.RebalancesKey, jsonReply(decodeRebalances, authorizeRebalances, b.rebalances)),
		privateRow(protocol.BalanceKey, jsonReply(decodeBalance, authorizeBalance, balance)),
		privateRow(protocol.DisksKey, jsonReply(decodeDisks, authorizeDisks, b.disks)),
		privateRow(protocol.TopicsKey, jsonReply(decodeTopics, authorizeTopics, b.topics)),
		privateRow(protocol.LagKey, nodesOnly(b.lagCall)),
		privateRow(protocol.LendKey, nodesOnly(b.lendCall)),
	}
}

// controllerTable lists what only a controller's listeners serve.
func controllerTable() []route {
	return []route{
		inline(0, 2, describeControllers, checkedBy(authorizeDescribeControllers)),

		privateRow(protocol.ControllerKey, nodesOnly(controllerCall)),
	}
}

// sharedTable lists what every listener serves.
func sharedTable() []route {
	return []route{
		inline(0, 1, saslHandshake, anyone),
		inline(0, 5, apiVersions, anyone),
		blocking(0, 7, forward, checkedBy(authorizeCreateTopics)),
		blocking(0, 6, forward, checkedBy(authorizeDeleteTopics)),
		inline(0, 3, describeACLs, onCluster(acl.Describe, refuseDescribeACLs)),
		blocking(0, 3, alterACLs, forwardedOnCluster[*kmsg.CreateACLsRequest](acl.Alter)),
		blocking(0, 3, alterACLs, forwardedOnCluster[*kmsg.DeleteACLsRequest](acl.Alter)),
		inline(0, 4, describeConfigs, checkedBy(authorizeDescribeConfigs)),
		blocking(0, 2, forward, checkedBy(authorizeAlterConfigs)),
		inline(0, 2, saslAuthenticate, anyone),
		blocking(0, 3, forward, checkedBy(authorizeCreatePartitions)),
		blocking(0, 2, forward, forwardedOnCluster[*kmsg.ElectLeadersRequest](acl.Alter)),
		blocking(0, 1, forward, checkedBy(authorizeIncrementalAlterConfigs)),
		blocking(0, 1, forward, forwardedOnCluster[*kmsg.AlterPartitionAssignmentsRequest](acl.Alter)),
		blocking(0, 0, forward, forwardedOnCluster[*kmsg.ListPartitionReassignmentsRequest](acl.Describe)),
		blocking(0, 1, forward, forwardedOnCluster[*kmsg.AlterClientQuotasRequest](acl.AlterConfigs)),
		blocking(0, 0, alterUserSCRAMCredentials, forwardedOnCluster[*kmsg.AlterUserSCRAMCredentialsRequest](acl.Alter)),
		blocking(0, 2, forward, forwardedOnCluster[*kmsg.DescribeQuorumRequest](acl.Describe)),
		blocking(0, 2, forward, forwardedOnCluster[*kmsg.UpdateFeaturesRequest](acl.Alter)),
		blocking(0, 0, forward, forwardedOnCluster[*kmsg.UnregisterBrokerRequest](acl.Alter)),
		blocking(0, 1, forward, forwardedOnCluster[*kmsg.AddRaftVoterRequest](acl.Alter)),
		blocking(0, 0, forward, forwardedOnCluster[*kmsg.RemoveRaftVoterRequest](acl.Alter)),
		blocking(0, 0, forward, forwardedOnCluster[*kmsg.UnregisterControllerRequest](acl.Alter)),
	}
}
