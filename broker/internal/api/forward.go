package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/format"
)

// forward serves the admin APIs that the active controller decides. On a broker it answers once that
// broker has applied the change, so that the client's next request sees it.
//
// The node that receives such a request checks the client's rights. It forwards the permitted part under
// its own principal, and the controller accepts that because the node has ClusterAction.
func forward[Req kmsg.Request](c *call, req Req) kmsg.Response {
	return c.forwardWithinQuota(c.ctx, req)
}

// refuseForwarded returns the response that the controller would give if all of the request failed with
// cause.
func refuseForwarded[Req kmsg.Request](req Req, cause *kerr.Error) kmsg.Response {
	return controller.Refuse(req, cause, denialMessage(cause))
}

// sendToController has the active controller serve req, and waits for this node to apply the result. It
// returns nil if the node is stopping.
func (c *call) sendToController(ctx context.Context, req kmsg.Request) kmsg.Response {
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
