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

// authorizeWriteTxnMarkers accepts other brokers, and also administrators, who abort hanging transactions
// this way.
func authorizeWriteTxnMarkers(
	c *call, req *kmsg.WriteTxnMarkersRequest, serve func() *kmsg.WriteTxnMarkersResponse,
) *kmsg.WriteTxnMarkersResponse {
	if c.mayWithoutAudit(acl.Alter, acl.Cluster()) || c.may(acl.ClusterAction, acl.Cluster()) {
		return serve()
	}
	refuse := func(t kmsg.WriteTxnMarkersRequestMarkerTopic) kmsg.WriteTxnMarkersResponseMarkerTopic {
		return kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic, Partitions: mapSlice(t.Partitions,
			func(partition int32) kmsg.WriteTxnMarkersResponseMarkerTopicPartition {
				return kmsg.WriteTxnMarkersResponseMarkerTopicPartition{
					Partition: partition, ErrorCode: kerr.ClusterAuthorizationFailed.Code,
				}
			})}
	}
	return &kmsg.WriteTxnMarkersResponse{Markers: mapSlice(req.Markers,
		func(m kmsg.WriteTxnMarkersRequestMarker) kmsg.WriteTxnMarkersResponseMarker {
			return kmsg.WriteTxnMarkersResponseMarker{ProducerID: m.ProducerID, Topics: mapSlice(m.Topics, refuse)}
		})}
}
