package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// An address is a broker as the clients of one listener reach it.
type address = kmsg.MetadataResponseBroker

// addressOf returns a broker's address on this connection's listener. It reports false if broker is nil
// or has no such listener.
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

// leaderOf returns the address of a partition's leader. It reports false if state is nil, or if there is
// no live leader with this connection's listener.
func (c *connection) leaderOf(image *metadata.Image, state *metadata.Partition) (address, bool) {
	if state == nil || !isLive(image.Broker(state.Leader)) {
		return address{}, false
	}
	return c.addressOf(image.Broker(state.Leader))
}

// isLive reports whether a broker serves clients. One that is shutting down still does.
func isLive(broker *metadata.Broker) bool { return broker != nil && !broker.Fenced }

// offlineReplicas lists the replicas that are offline, or whose broker is fenced or lacks this
// connection's listener.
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

// adminBroker returns the id that clients are given as the controller's. That is the active controller if
// it is also a live broker. Otherwise it is this broker, since any broker forwards admin requests.
func (c *connection) adminBroker(image *metadata.Image) int32 {
	if id := c.Controller.Status().LeaderID; isLive(image.Broker(id)) {
		return id
	}
	return c.Config.NodeID
}

// appendBroker adds a to the brokers of a response with leader hints (KIP-951), unless it is listed
// already.
func appendBroker[B kmsg.ProduceResponseBroker | kmsg.FetchResponseBroker](brokers []B, a address) []B {
	if slices.ContainsFunc(brokers, func(b B) bool { return address(b).NodeID == a.NodeID }) {
		return brokers
	}
	return append(brokers, B(a))
}
