package api

import (
	"bytes"
	"context"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/metrics"
	"github.com/ottla-dev/ottla/broker/internal/server"
	"github.com/ottla-dev/ottla/broker/internal/socket"
	"github.com/ottla-dev/ottla/protocol"
)

// table lists every API that is served. All but the private ones are advertised. The versions are
// ours, never kmsg's: a version is added here once all of its fields work. The lowest stay at 0,
// where Kafka 4 has raised them, because clients in use still send those.
//
// The fifth column says who may call the API; access.go has the choices.
func table() []route {
	return []route{
		hotRow(kmsg.Produce, 0, 13, produce),
		hotRow(kmsg.Fetch, 4, 18, fetch),
		row(kmsg.ListOffsets, 0, 11, onBroker, guard(guardListOffsets), inline(listOffsets)),
		row(kmsg.Metadata, 0, 13, onBroker, checkedInside, waiting(describeMetadata)),
		row(kmsg.OffsetCommit, 0, 10, onBroker, guard(guardOffsetCommit), waiting(offsetCommit)),
		row(kmsg.OffsetFetch, 0, 10, onBroker, guard(guardOffsetFetch), waiting(offsetFetch)),
		row(kmsg.FindCoordinator, 0, 6, onBroker, guard(guardFindCoordinator), waiting(findCoordinator)),
		row(kmsg.JoinGroup, 0, 9, onBroker, guard(guardJoinGroup), waiting(joinGroup)),
		row(kmsg.Heartbeat, 0, 4, onBroker, onGroup(acl.Read), waiting(heartbeat)),
		row(kmsg.LeaveGroup, 0, 5, onBroker, onGroup(acl.Read), waiting(leaveGroup)),
		row(kmsg.SyncGroup, 0, 5, onBroker, onGroup(acl.Read), waiting(syncGroup)),
		row(kmsg.DescribeGroups, 0, 6, onBroker, guard(guardDescribeGroups), waiting(describeGroups)),
		row(kmsg.ListGroups, 0, 5, onBroker, guard(guardListGroups), waiting(listGroups)),
		row(kmsg.SASLHandshake, 0, 1, onBoth, anyone, inline(saslHandshake)),
		row(kmsg.ApiVersions, 0, 5, onBoth, anyone, inline(apiVersions)),
		row(kmsg.CreateTopics, 0, 7, onBoth, guard(guardCreateTopics), waiting(forward)),
		row(kmsg.DeleteTopics, 0, 6, onBoth, guard(guardDeleteTopics), waiting(forward)),
		row(kmsg.DeleteRecords, 0, 2, onBroker, guard(guardDeleteRecords), waiting(deleteRecords)),
		row(kmsg.InitProducerID, 0, 5, onBroker, guard(guardInitProducerID), waiting(initProducerID)),
		row(kmsg.OffsetForLeaderEpoch, 0, 4, onBroker, guard(guardOffsetForLeaderEpoch), inline(offsetForLeaderEpoch)),
		row(kmsg.AddPartitionsToTxn, 0, 5, onBroker, guard(guardAddPartitionsToTxn), waiting(addPartitionsToTxn)),
		row(kmsg.AddOffsetsToTxn, 0, 4, onBroker, guard(guardAddOffsetsToTxn), waiting(addOffsetsToTxn)),
		row(kmsg.EndTxn, 0, 5, onBroker, guard(guardEndTxn), waiting(endTxn)),
		row(kmsg.WriteTxnMarkers, 0, 2, onBroker, guard(guardWriteTxnMarkers), waiting(writeTxnMarkers)),
		row(kmsg.TxnOffsetCommit, 0, 6, onBroker, guard(guardTxnOffsetCommit), waiting(txnOffsetCommit)),
		row(kmsg.DescribeACLs, 0, 3, onBoth, cluster(acl.Describe), inline(describeACLs)),
		row(kmsg.CreateACLs, 0, 3, onBoth, cluster(acl.Alter), waiting(alterACLs)),
		row(kmsg.DeleteACLs, 0, 3, onBoth, cluster(acl.Alter), waiting(alterACLs)),
		row(kmsg.DescribeConfigs, 0, 4, onBoth, guard(guardDescribeConfigs), inline(describeConfigs)),
		row(kmsg.AlterConfigs, 0, 2, onBoth, guard(guardAlterConfigs), waiting(forward)),
		row(kmsg.AlterReplicaLogDirs, 0, 2, onBroker, cluster(acl.Alter), inline(alterReplicaLogDirs)),
		row(kmsg.DescribeLogDirs, 0, 5, onBroker, cluster(acl.Describe), inline(describeLogDirs)),
		row(kmsg.SASLAuthenticate, 0, 2, onBoth, anyone, inline(saslAuthenticate)),
		row(kmsg.CreatePartitions, 0, 3, onBoth, guard(guardCreatePartitions), waiting(forward)),
		row(kmsg.DeleteGroups, 0, 3, onBroker, guard(guardDeleteGroups), waiting(deleteGroups)),
		row(kmsg.ElectLeaders, 0, 2, onBoth, cluster(acl.Alter), waiting(forward)),
		row(kmsg.IncrementalAlterConfigs, 0, 1, onBoth, guard(guardIncrementalAlterConfigs), waiting(forward)),
		row(kmsg.AlterPartitionAssignments, 0, 1, onBoth, cluster(acl.Alter), waiting(forward)),
		row(kmsg.ListPartitionReassignments, 0, 0, onBoth, cluster(acl.Describe), waiting(forward)),
		row(kmsg.OffsetDelete, 0, 0, onBroker, guard(guardOffsetDelete), waiting(offsetDelete)),
		row(kmsg.DescribeClientQuotas, 0, 1, onBroker, cluster(acl.DescribeConfigs), inline(describeClientQuotas)),
		row(kmsg.AlterClientQuotas, 0, 1, onBoth, cluster(acl.AlterConfigs), waiting(forward)),
		row(kmsg.DescribeUserSCRAMCredentials, 0, 0, onBroker, cluster(acl.Describe), inline(describeUserSCRAMCredentials)),
		row(kmsg.AlterUserSCRAMCredentials, 0, 0, onBoth, cluster(acl.Alter), waiting(alterUserSCRAMCredentials)),
		row(kmsg.DescribeQuorum, 0, 2, onBoth, cluster(acl.Describe), waiting(forward)),
		row(kmsg.UpdateFeatures, 0, 2, onBoth, cluster(acl.Alter), waiting(forward)),
		row(kmsg.DescribeCluster, 0, 2, onBoth, guard(guardDescribeCluster), inline(describeCluster)),
		row(kmsg.DescribeProducers, 0, 0, onBroker, guard(guardDescribeProducers), inline(describeProducers)),
		row(kmsg.UnregisterBroker, 0, 0, onBoth, cluster(acl.Alter), waiting(forward)),
		row(kmsg.DescribeTransactions, 0, 0, onBroker, guard(guardDescribeTransactions), waiting(describeTransactions)),
		row(kmsg.ListTransactions, 0, 2, onBroker, guard(guardListTransactions), waiting(listTransactions)),
		row(kmsg.ConsumerGroupHeartbeat, 0, 1, onBroker, guard(guardConsumerGroupHeartbeat), waiting(consumerGroupHeartbeat)),
		row(kmsg.ConsumerGroupDescribe, 0, 1, onBroker, guard(guardConsumerGroupDescribe), waiting(consumerGroupDescribe)),
		row(kmsg.ListConfigResources, 0, 1, onBroker, cluster(acl.DescribeConfigs), inline(listConfigResources)),
		row(kmsg.DescribeTopicPartitions, 0, 0, onBroker, checkedInside, inline(describeTopicPartitions)),
		row(kmsg.AddRaftVoter, 0, 1, onBoth, cluster(acl.Alter), waiting(forward)),
		row(kmsg.RemoveRaftVoter, 0, 0, onBoth, cluster(acl.Alter), waiting(forward)),
		row(kmsg.UnregisterController, 0, 0, onBoth, cluster(acl.Alter), waiting(forward)),

		privateRow(protocol.ControllerKey, 0, 0, onController, nodesOnly(controllerCall)),
		privateRow(protocol.RebalancesKey, 0, 0, onBroker, jsonReply(decodeRebalances, guardRebalances, rebalances)),
		privateRow(protocol.BalanceKey, 0, 0, onBroker, jsonReply(decodeBalance, guardBalance, balance)),
		privateRow(protocol.LagKey, 0, 0, onBroker, nodesOnly(lagCall)),
	}
}

// listeners says where an API is served.
type listeners uint8

const (
	onBroker listeners = 1 << iota
	onController
	onBoth = onBroker | onController
)

// A route is a row of the table.
type route struct {
	key      kmsg.Key
	min, max int16
	on       listeners
	who      access
	private  bool // see privateRow
	handling

	firstFlexible int16
	stats         *metrics.API // nil if it is private
}

func (r *route) name() string { return protocol.KeyName(r.key.Int16()) }

// A handling serves the body of a request, as [server.Session] describes.
type handling struct {
	serve     serveFunc
	waits     bool
	checks    bool // it applies its row's access
	unmetered bool // no quota applies
}

type serveFunc func(c call, body []byte, out *server.Output) (server.Wait, error)

func row(key kmsg.Key, lowest, highest int16, on listeners, who access, h handling) route {
	if who == nil || !h.checks {
		panic("nothing checks who may call " + key.Name())
	}
	return route{key: key, min: lowest, max: highest, on: on, who: who, handling: h}
}

// hotRow is for Produce and Fetch, which decode their own requests and check each topic as they go.
func hotRow(key kmsg.Key, lowest, highest int16, serve serveFunc) route {
	return row(key, lowest, highest, onBroker, checkedInside, handling{serve: serve, checks: true})
}

// inline adapts a handler that answers at once, and keeps nothing of its request.
func inline[Req kmsg.Request](handle func(*call, Req) kmsg.Response) handling {
	return handling{checks: true, serve: func(c call, body []byte, out *server.Output) (server.Wait, error) {
		if c.route.key != kmsg.ApiVersions { // with which idle nodes ping each other
			socket.ExpectLongWork()
		}
		req := c.route.key.Request()
		if err := c.decode(req, body); err != nil {
			return nil, err
		}
		return nil, c.countAndReply(serveChecked(&c, req, handle), out)
	}}
}

// waiting adapts a handler that may block until its call's context ends. It owns its request.
func waiting[Req kmsg.Request](handle func(*call, Req) kmsg.Response) handling {
	return handling{checks: true, waits: true, serve: func(c call, body []byte, _ *server.Output) (server.Wait, error) {
		req := c.route.key.Request()
		if err := c.decode(req, bytes.Clone(body)); err != nil {
			return nil, err
		}
		return func(ctx context.Context, out *server.Output) error {
			_ = out.Flush() // the request takes effect even if its sender has gone
			c.ctx = ctx
			resp := serveChecked(&c, req, handle)
			c.resumeWorking()
			defer c.meters.Worked(c.resumed)
			return c.countAndReply(resp, out)
		}, nil
	}}
}

func (c *call) countAndReply(resp kmsg.Response, out *server.Output) error {
	if resp == nil {
		return errStopping
	}
	eachErrorCode(resp, c.route.stats.Failed)
	return c.reply(resp, out)
}

func (h *Handler) buildRoutes(on listeners) {
	h.routes = make(map[int16]*route)
	for _, r := range table() {
		if r.on&on == 0 {
			continue
		}
		h.routes[r.key.Int16()] = &r
		if r.private {
			continue
		}
		r.firstFlexible = firstFlexible(r.key)
		r.stats = h.Requests.API(r.key)
		h.advertised = append(h.advertised,
			kmsg.ApiVersionsResponseApiKey{ApiKey: r.key.Int16(), MinVersion: r.min, MaxVersion: r.max})
	}
}

func firstFlexible(key kmsg.Key) int16 {
	req := key.Request()
	for version := range req.MaxVersion() + 1 {
		if req.SetVersion(version); req.IsFlexible() {
			return version
		}
	}
	return math.MaxInt16
}
