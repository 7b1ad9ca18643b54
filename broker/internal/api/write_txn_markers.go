package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
)

// writeTxnMarkers serves key 27, for coordinators and for an operator who aborts a transaction.
func (b *BrokerHandler) writeTxnMarkers(c *call, req *kmsg.WriteTxnMarkersRequest) kmsg.Response {
	return b.Markers.WriteTxnMarkers(c.ctx, req)
}

// guardWriteTxnMarkers also admits administrators, who abort hanging transactions with it.
func guardWriteTxnMarkers(
	c *call, req *kmsg.WriteTxnMarkersRequest, serve func() *kmsg.WriteTxnMarkersResponse,
) *kmsg.WriteTxnMarkersResponse {
	if c.holds(acl.Alter, acl.Cluster()) || c.may(acl.ClusterAction, acl.Cluster()) {
		return serve()
	}
	refuse := func(t kmsg.WriteTxnMarkersRequestMarkerTopic) kmsg.WriteTxnMarkersResponseMarkerTopic {
		return kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic, Partitions: each(t.Partitions,
			func(partition int32) kmsg.WriteTxnMarkersResponseMarkerTopicPartition {
				return kmsg.WriteTxnMarkersResponseMarkerTopicPartition{
					Partition: partition, ErrorCode: kerr.ClusterAuthorizationFailed.Code,
				}
			})}
	}
	return &kmsg.WriteTxnMarkersResponse{Markers: each(req.Markers,
		func(m kmsg.WriteTxnMarkersRequestMarker) kmsg.WriteTxnMarkersResponseMarker {
			return kmsg.WriteTxnMarkersResponseMarker{ProducerID: m.ProducerID, Topics: each(m.Topics, refuse)}
		})}
}
