package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// writeTxnMarkers serves key 27, for coordinators and for an operator who aborts a transaction.
func writeTxnMarkers(c *call, req *kmsg.WriteTxnMarkersRequest) kmsg.Response {
	return c.Markers.WriteTxnMarkers(c.ctx, req)
}
