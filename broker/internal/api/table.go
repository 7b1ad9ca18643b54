package api

import (
	"bytes"
	"context"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/metrics"
	"github.com/ottla-dev/ottla/broker/internal/server"
)

// table lists every API that is served, and so every API that is advertised. The versions are
// ours, never kmsg's: a version is added here once all of its fields work. The lowest stay at 0,
// where Kafka 4 has raised them, because clients in use still send those.
func table() []route {
	return []route{
		row(kmsg.Produce, 0, 13, onBroker, handling{serve: produce}),
		row(kmsg.Fetch, 4, 18, onBroker, handling{serve: fetch}),
		row(kmsg.ListOffsets, 0, 11, onBroker, inline(listOffsets)),
		row(kmsg.Metadata, 0, 13, onBroker, waiting(describeMetadata)),
		row(kmsg.OffsetCommit, 0, 10, onBroker, waiting(offsetCommit)),
		row(kmsg.OffsetFetch, 0, 10, onBroker, waiting(offsetFetch)),
		row(kmsg.FindCoordinator, 0, 6, onBroker, waiting(findCoordinator)),
		row(kmsg.JoinGroup, 0, 9, onBroker, waiting(joinGroup)),
		row(kmsg.Heartbeat, 0, 4, onBroker, waiting(heartbeat)),
		row(kmsg.LeaveGroup, 0, 5, onBroker, waiting(leaveGroup)),
		row(kmsg.SyncGroup, 0, 5, onBroker, waiting(syncGroup)),
		row(kmsg.DescribeGroups, 0, 6, onBroker, waiting(describeGroups)),
		row(kmsg.ListGroups, 0, 5, onBroker, waiting(listGroups)),
		row(kmsg.ApiVersions, 0, 5, onBoth, inline(apiVersions)),
		row(kmsg.CreateTopics, 0, 7, onBoth, waiting(forward)),
		row(kmsg.DeleteTopics, 0, 6, onBoth, waiting(forward)),
		row(kmsg.DeleteRecords, 0, 2, onBroker, waiting(deleteRecords)),
		row(kmsg.InitProducerID, 0, 5, onBroker, waiting(initProducerID)),
		row(kmsg.OffsetForLeaderEpoch, 0, 4, onBroker, inline(offsetForLeaderEpoch)),
		row(kmsg.DescribeConfigs, 0, 4, onBoth, inline(describeConfigs)),
		row(kmsg.AlterConfigs, 0, 2, onBoth, waiting(forward)),
		row(kmsg.DescribeLogDirs, 0, 5, onBroker, inline(describeLogDirs)),
		row(kmsg.CreatePartitions, 0, 3, onBoth, waiting(forward)),
		row(kmsg.DeleteGroups, 0, 3, onBroker, waiting(deleteGroups)),
		row(kmsg.ElectLeaders, 0, 2, onBoth, waiting(forward)),
		row(kmsg.IncrementalAlterConfigs, 0, 1, onBoth, waiting(forward)),
		row(kmsg.AlterPartitionAssignments, 0, 1, onBoth, waiting(forward)),
		row(kmsg.ListPartitionReassignments, 0, 0, onBoth, waiting(forward)),
		row(kmsg.OffsetDelete, 0, 0, onBroker, waiting(offsetDelete)),
		row(kmsg.DescribeQuorum, 0, 2, onBoth, waiting(forward)),
		row(kmsg.UpdateFeatures, 0, 2, onBoth, waiting(forward)),
		row(kmsg.DescribeCluster, 0, 2, onBoth, inline(describeCluster)),
		row(kmsg.DescribeProducers, 0, 0, onBroker, inline(describeProducers)),
		row(kmsg.UnregisterBroker, 0, 0, onBoth, waiting(forward)),
		row(kmsg.ListConfigResources, 0, 1, onBroker, inline(listConfigResources)),
		row(kmsg.DescribeTopicPartitions, 0, 0, onBroker, inline(describeTopicPartitions)),
		row(kmsg.AddRaftVoter, 0, 1, onBoth, waiting(forward)),
		row(kmsg.RemoveRaftVoter, 0, 0, onBoth, waiting(forward)),
		row(kmsg.UnregisterController, 0, 0, onBoth, waiting(forward)),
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
	handling

	firstFlexible int16
	stats         *metrics.API
}

// A handling serves the body of a request, as [server.Session] describes.
type handling struct {
	serve func(c call, body []byte, out *server.Output) (server.Wait, error)
	waits bool
}

func row(key kmsg.Key, lowest, highest int16, on listeners, h handling) route {
	return route{key: key, min: lowest, max: highest, on: on, handling: h}
}

// inline adapts a handler that answers at once, and keeps nothing of its request.
func inline[Req kmsg.Request](handle func(*call, Req) kmsg.Response) handling {
	return handling{serve: func(c call, body []byte, out *server.Output) (server.Wait, error) {
		req := c.route.key.Request()
		if err := c.decode(req, body); err != nil {
			return nil, err
		}
		return nil, c.countAndReply(handle(&c, req.(Req)), out)
	}}
}

// waiting adapts a handler that may block until its call's context ends. It owns its request.
func waiting[Req kmsg.Request](handle func(*call, Req) kmsg.Response) handling {
	return handling{waits: true, serve: func(c call, body []byte, _ *server.Output) (server.Wait, error) {
		req := c.route.key.Request()
		if err := c.decode(req, bytes.Clone(body)); err != nil {
			return nil, err
		}
		return func(ctx context.Context, out *server.Output) error {
			_ = out.Flush() // the request takes effect even if its sender has gone
			c.ctx = ctx
			resp := handle(&c, req.(Req))
			if resp == nil {
				return errStopping
			}
			return c.countAndReply(resp, out)
		}, nil
	}}
}

func (c *call) countAndReply(resp kmsg.Response, out *server.Output) error {
	eachErrorCode(resp, c.route.stats.Failed)
	return c.reply(resp, out)
}

func (h *Handler) buildRoutes(on listeners) {
	h.routes = make(map[int16]*route)
	for _, r := range table() {
		if r.on&on == 0 {
			continue
		}
		r.firstFlexible = firstFlexible(r.key)
		r.stats = h.Requests.API(r.key)
		h.routes[r.key.Int16()] = &r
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
