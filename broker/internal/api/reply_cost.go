package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// A short request can ask about much of the cluster. Before its handler runs, the memory budget is
// therefore charged an estimate of the response. An API whose response only has an entry for each entry
// of the request needs no case here, since [call.checkLimitsAndCharge] has charged for those.

const (
	// bytesPerPartition is about what a partition takes in a response, before that is encoded.
	bytesPerPartition = 128
	// bytesPerDescription is the same for the settings of a topic. A broker has ten times as many.
	bytesPerDescription = 16 << 10
	// unknownCost is charged for a response whose size cannot be estimated. With the default budget, five
	// such responses can be built at a time.
	unknownCost = 4 << 20
)

// awaitMemoryFor charges the estimate for the response to req, and waits if the budget is exhausted. It
// reports false if the connection ends first.
func (c *call) awaitMemoryFor(req kmsg.Request) bool {
	if bytes := slowBuildCost(c.image(), req); bytes > 0 {
		return c.socket.ChargeSlowBuild(bytes) == nil
	}
	return c.socket.ChargeBuild(buildCost(c.image(), req)) == nil
}

// buildCost is the estimate for the handlers that only compute. Metadata is not among them: its handler
// may wait first, and charges metadataCost itself afterwards.
func buildCost(image *metadata.Image, req kmsg.Request) int {
	switch req := req.(type) {
	case *kmsg.DescribeConfigsRequest:
		descriptions := len(req.Resources)
		for _, r := range req.Resources {
			if r.ResourceType == kmsg.ConfigResourceTypeBroker {
				descriptions += 9
			}
		}
		return min(descriptions, maxDescriptions(image)+10*maxBrokerDescriptions) * bytesPerDescription
	case *kmsg.DescribeTopicPartitionsRequest:
		return (image.TopicCount() + min(image.PartitionCount(), max(0, int(req.ResponsePartitionLimit)))) * bytesPerPartition
	case *kmsg.ListConfigResourcesRequest:
		return (image.TopicCount() + image.ConfiguredGroupCount()) * bytesPerItem
	case *kmsg.DescribeACLsRequest:
		return image.ACLs().Len() * bytesPerItem
	case *kmsg.DescribeClientQuotasRequest:
		return image.Quotas().Len() * bytesPerItem
	case *kmsg.DescribeUserSCRAMCredentialsRequest:
		return image.SCRAMCredentialCount() * bytesPerItem
	}
	return 0
}

// slowBuildCost is the estimate for the handlers that wait for logs, coordinators or the controller.
func slowBuildCost(image *metadata.Image, req kmsg.Request) int {
	switch req := req.(type) {
	case *kmsg.ListGroupsRequest, *kmsg.ListTransactionsRequest:
		return 3 * unknownCost
	case *kmsg.DescribeGroupsRequest, *kmsg.ConsumerGroupDescribeRequest,
		*kmsg.DescribeTransactionsRequest, *kmsg.DescribeProducersRequest:
		return unknownCost
	case *kmsg.OffsetFetchRequest:
		if asksForAllOffsets(req) {
			return unknownCost
		}
	case *kmsg.DescribeLogDirsRequest, *kmsg.ListPartitionReassignmentsRequest, *kmsg.ElectLeadersRequest:
		return image.PartitionCount() * bytesPerPartition
	case *kmsg.CreateTopicsRequest: // its response has each topic's settings
		return len(req.Topics) * bytesPerDescription / 4
	case *kmsg.DeleteACLsRequest:
		return image.ACLs().Len() * bytesPerItem
	}
	return 0
}

func asksForAllOffsets(req *kmsg.OffsetFetchRequest) bool {
	for _, g := range req.Groups {
		if g.Topics == nil {
			return true
		}
	}
	return len(req.Groups) == 0 && req.Topics == nil
}

func metadataCost(image *metadata.Image, req *kmsg.MetadataRequest) int {
	entries := 0
	for _, named := range req.Topics {
		topic := image.TopicByID(named.TopicID)
		if topic == nil && named.Topic != nil {
			topic = image.Topic(*named.Topic)
		}
		if topic != nil {
			entries += int(topic.PartitionCount())
		}
	}
	if all := image.TopicCount() + image.PartitionCount(); asksForAllTopics(req) || entries > all {
		entries = all
	}
	return entries * bytesPerPartition
}
