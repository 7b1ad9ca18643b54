package api

import (
	"context"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/server"
	"github.com/ottla-dev/ottla/protocol"
)

// rebalances serves the private [protocol.RebalancesKey], v0, to those who may describe the group.
func (c *connection) rebalances(header protocol.Header, body []byte) (server.Wait, error) {
	if len(body) > math.MaxInt16 {
		return nil, fmt.Errorf("a request for a group's rebalances names it in more than %d bytes", math.MaxInt16)
	}
	id := string(body)
	allowed := c.holds(acl.Describe, acl.Group(id)) || c.deny("Rebalances", acl.Describe, acl.Group(id))
	return servePrivate(c, header, kmsg.DescribeGroups, func(ctx context.Context) protocol.RebalancesReply {
		if !allowed {
			return protocol.RebalancesReply{ErrorCode: kerr.GroupAuthorizationFailed.Code}
		}
		return c.Coordinator.Rebalances(ctx, id)
	})
}
