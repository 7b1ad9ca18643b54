package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/format"
)

// forward serves the admin APIs that the active controller decides. It answers once this broker
// shows the change, so that a client which asks next sees it.
//
// The node that receives such a request checks the client's rights. It forwards what is left under
// its own principal, and the controller trusts it for holding ClusterAction.
func forward[Req kmsg.Request](c *call, req Req) kmsg.Response {
	return c.mutate(c.ctx, req)
}

// refuseForwarded is how the controller fails a request that it decides.
func refuseForwarded[Req kmsg.Request](req Req, cause *kerr.Error) kmsg.Response {
	return controller.Refuse(req, cause, denialMessage(cause))
}

// admin returns nil if the node is stopping.
func (c *call) admin(ctx context.Context, req kmsg.Request) kmsg.Response {
	var principal string
	if c.image().Level() >= format.Level2 {
		principal = c.client.Principal
	}
	resp, index, err := c.Controller.AdminAs(ctx, principal, req)
	if err != nil {
		return nil
	}
	c.role.awaitApplied(ctx, index)
	return resp
}
