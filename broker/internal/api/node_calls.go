package api

import (
	"encoding/json"

	"github.com/ottla-dev/ottla/protocol"
)

// controllerCall serves the private protocol.ControllerKey.
func controllerCall(c *call, request []byte) ([]byte, error) {
	return c.Controller.Serve(c.ctx, request)
}

// lagCall serves the private protocol.LagKey.
func (b *BrokerHandler) lagCall(c *call, request []byte) ([]byte, error) {
	return b.Lag.Serve(c.ctx, request)
}

// lendCall serves the private protocol.LendKey. It returns intact batches of this broker's replica, with
// which the caller patches its own damaged log.
func (b *BrokerHandler) lendCall(_ *call, request []byte) ([]byte, error) {
	var req protocol.LendRequest
	if err := json.Unmarshal(request, &req); err != nil {
		return nil, err
	}
	return b.Replicas.ReadForPatch(req.TopicID, req.Partition, req.Offset)
}
