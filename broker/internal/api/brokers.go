package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// An address is a broker as the clients of one listener reach it.
type address = kmsg.MetadataResponseBroker

// addressOf reports false if the broker, which may be nil, lacks this connection's listener.
func (c *connection) addressOf(broker *metadata.Broker) (address, bool) {
	if broker == nil {
		return address{}, false
	}
	for _, endpoint := range broker.Endpoints {
		if endpoint.Listener == c.listener {
			a := address{NodeID: broker.ID, Host: endpoint.Host, Port: endpoint.Port}
			if broker.Rack != "" {
				a.Rack = &broker.Rack
			}
			return a, true
		}
	}
	return address{}, false
}

// leaderOf finds the leader of a partition, which may be nil, if this client can reach it.
func (c *connection) leaderOf(image *metadata.Image, state *metadata.Partition) (address, bool) {
	if state == nil || !isLive(image.Broker(state.Leader)) {
		return address{}, false
	}
	return c.addressOf(image.Broker(state.Leader))
}

// isLive reports whether a broker serves clients. One that is shutting down still does.
func isLive(broker *metadata.Broker) bool { return broker != nil && !broker.Fenced }

// offlineReplicas lists the replicas that this client could not be served by.
func (c *connection) offlineReplicas(image *metadata.Image, state *metadata.Partition) []int32 {
	var offline []int32
	for _, id := range state.Replicas {
		broker := image.Broker(id)
		if _, ok := c.addressOf(broker); !ok || broker.Fenced || slices.Contains(state.Offline, id) {
			offline = append(offline, id)
		}
	}
	return offline
}

// adminBroker is the broker that clients are told is the controller. Any broker takes admin
// requests, so it is the real controller only where clients can reach that.
func (c *connection) adminBroker(image *metadata.Image) int32 {
	if id := c.Controller.Status().LeaderID; isLive(image.Broker(id)) {
		return id
	}
	return c.Config.NodeID
}

// appendBroker adds a to the addresses of a leader hint, unless it is there.
func appendBroker[B kmsg.ProduceResponseBroker | kmsg.FetchResponseBroker](brokers []B, a address) []B {
	if slices.ContainsFunc(brokers, func(b B) bool { return address(b).NodeID == a.NodeID }) {
		return brokers
	}
	return append(brokers, B(a))
}

// With no authorizer every client may do all that a resource allows. Each bit is an ACL operation.
const (
	groupOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationDescribe |
		configOperations
	topicOperations = groupOperations | 1<<kmsg.ACLOperationWrite | 1<<kmsg.ACLOperationCreate |
		1<<kmsg.ACLOperationAlter
	clusterOperations = 1<<kmsg.ACLOperationCreate | 1<<kmsg.ACLOperationAlter | 1<<kmsg.ACLOperationDescribe |
		1<<kmsg.ACLOperationClusterAction | 1<<kmsg.ACLOperationIdempotentWrite | configOperations
	configOperations = 1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs
)
