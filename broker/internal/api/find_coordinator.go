package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/coordinator"
)

// ensureTopic tries to create an internal topic on its first use.
func (c *call) ensureTopic(name string) {
	if c.image().Topic(name) == nil {
		c.createTopics([]string{name})
	}
}

// findCoordinator serves key 10. The coordinator of a group or transactional id leads its partition
// of an internal topic, which the first request creates.
func findCoordinator(c *call, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	c.awaitElection()
	if internal, ok := config.CoordinatorTopic(req.CoordinatorType); ok {
		c.ensureTopic(internal.Name)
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
