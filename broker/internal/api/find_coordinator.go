package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/coordinator"
)

const groupCoordinator = 0

// findCoordinator serves key 10. A group's coordinator leads its partition of the offsets topic,
// which the first request creates.
func findCoordinator(c *call, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	c.awaitElection()
	if req.CoordinatorType == groupCoordinator && c.image().Topic(metadata.OffsetsTopic) == nil {
		c.createTopics([]string{metadata.OffsetsTopic})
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
	if kind != groupCoordinator {
		found.ErrorCode = kerr.InvalidRequest.Code
		found.ErrorMessage = new("this broker coordinates consumer groups only: " +
			"transactions and share groups are not supported")
		return found
	}
	image := c.image()
	found.ErrorCode = kerr.CoordinatorNotAvailable.Code
	if topic := image.Topic(metadata.OffsetsTopic); topic != nil {
		state := topic.Partition(coordinator.PartitionFor(key, topic.PartitionCount()))
		if leader, ok := c.leaderOf(image, state); ok {
			found.ErrorCode, found.NodeID, found.Host, found.Port = 0, leader.NodeID, leader.Host, leader.Port
		}
	}
	return found
}
