package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/coordinator"
)

// findCoordinator serves key 10. The coordinator of a group or transactional id is the leader of its
// partition of an internal topic. The first request that needs such a topic creates it.
func (b *BrokerHandler) findCoordinator(c *call, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	b.awaitElection(c)
	if internal, ok := config.CoordinatorTopic(req.CoordinatorType); ok {
		b.ensureTopic(c, internal.Name)
	}
	resp := kmsg.NewPtrFindCoordinatorResponse()
	if req.Version >= 4 {
		for _, key := range req.CoordinatorKeys {
			resp.Coordinators = append(resp.Coordinators, c.coordinatorOf(key, req.CoordinatorType))
		}
		return resp
	}
	found := c.coordinatorOf(req.CoordinatorKey, req.CoordinatorType)
	resp.ErrorCode, resp.ErrorMessage = found.ErrorCode, found.ErrorMessage
	resp.NodeID, resp.Host, resp.Port = found.NodeID, found.Host, found.Port
	return resp
}

func (c *call) coordinatorOf(key string, kind int8) kmsg.FindCoordinatorResponseCoordinator {
	found := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}
	internal, ok := config.CoordinatorTopic(kind)
	if !ok {
		found.ErrorCode = kerr.InvalidRequest.Code
		found.ErrorMessage = new("this broker coordinates consumer groups and transactions only: " +
			"share groups are not supported")
		return found
	}
	image := c.image()
	found.ErrorCode = kerr.CoordinatorNotAvailable.Code
	if topic := image.Topic(internal.Name); topic != nil {
		state := topic.Partition(coordinator.PartitionFor(key, topic.PartitionCount()))
		if leader, ok := c.leaderOf(image, state); ok {
			found.ErrorCode, found.NodeID, found.Host, found.Port = 0, leader.NodeID, leader.Host, leader.Port
		}
	}
	return found
}

func authorizeFindCoordinator(
	c *call, req *kmsg.FindCoordinatorRequest, serve func() *kmsg.FindCoordinatorResponse,
) *kmsg.FindCoordinatorResponse {
	refuse := func(key string) *kmsg.FindCoordinatorResponseCoordinator {
		op, resource, cause := acl.ClusterAction, acl.Cluster(), kerr.ClusterAuthorizationFailed
		if internal, ok := config.CoordinatorTopic(req.CoordinatorType); ok {
			op, cause = acl.Describe, internal.Coordinator.Denied
			resource = acl.Resource{Type: internal.Coordinator.Resource, Name: key}
		}
		if c.may(op, resource) {
			return nil
		}
		return &kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1, ErrorCode: cause.Code}
	}
	if req.Version < 4 {
		if refused := refuse(req.CoordinatorKey); refused != nil {
			return &kmsg.FindCoordinatorResponse{ErrorCode: refused.ErrorCode, NodeID: -1, Port: -1}
		}
		return serve()
	}
	refused := removeRefused(&req.CoordinatorKeys, refuse)
	// Skip the handler if every key was refused, so that a client without rights cannot create the
	// internal topics.
	resp := serveUnlessEmpty(req, req.CoordinatorKeys, serve)
	resp.Coordinators = append(resp.Coordinators, refused...)
	return resp
}
