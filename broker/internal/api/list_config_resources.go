package api

import (
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// listConfigResources serves key 74 (KIP-1142). Groups are listed once they have settings.
// Version 0 asks only for subscriptions to client metrics, of which there are none.
func listConfigResources(c *call, req *kmsg.ListConfigResourcesRequest) kmsg.Response {
	resp := kmsg.NewPtrListConfigResourcesResponse()
	if req.Version == 0 {
		return resp
	}
	known := []kmsg.ConfigResourceType{
		kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeBrokerLogger,
		kmsg.ConfigResourceTypeClientMetrics, kmsg.ConfigResourceTypeGroupConfig,
	}
	for _, kind := range req.ResourceTypes {
		if !slices.Contains(known, kmsg.ConfigResourceType(kind)) {
			resp.ErrorCode = kerr.UnsupportedVersion.Code
			return resp
		}
	}
	wanted := func(kind kmsg.ConfigResourceType) bool {
		return len(req.ResourceTypes) == 0 || slices.Contains(req.ResourceTypes, int8(kind))
	}
	add := func(kind kmsg.ConfigResourceType, name string) {
		resp.ConfigResources = append(resp.ConfigResources,
			kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: int8(kind)})
	}

	image := c.image()
	for _, kind := range []kmsg.ConfigResourceType{
		kmsg.ConfigResourceTypeBrokerLogger, kmsg.ConfigResourceTypeBroker,
	} {
		if wanted(kind) {
			for _, broker := range image.Brokers() {
				add(kind, strconv.Itoa(int(broker.ID)))
			}
		}
	}
	if wanted(kmsg.ConfigResourceTypeGroupConfig) {
		for group := range image.ConfiguredGroups() {
			add(kmsg.ConfigResourceTypeGroupConfig, group)
		}
	}
	if wanted(kmsg.ConfigResourceTypeTopic) {
		for topic := range image.Topics() {
			add(kmsg.ConfigResourceTypeTopic, topic.Name)
		}
	}
	return resp
}

func refuseListConfigResources(_ *kmsg.ListConfigResourcesRequest, cause *kerr.Error) kmsg.Response {
	return &kmsg.ListConfigResourcesResponse{ErrorCode: cause.Code}
}
