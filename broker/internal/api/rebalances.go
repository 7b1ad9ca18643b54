package api

import (
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/protocol"
)

// rebalances serves the private [protocol.RebalancesKey].
func (b *BrokerHandler) rebalances(c *call, group string) protocol.RebalancesReply {
	return b.Coordinator.Rebalances(c.ctx, group)
}

func decodeRebalances(body []byte) (group string, err error) {
	if len(body) > math.MaxInt16 {
		return "", fmt.Errorf("the group's id exceeds %d bytes", math.MaxInt16)
	}
	return string(body), nil
}

func authorizeRebalances(c *call, group string, serve func() protocol.RebalancesReply) protocol.RebalancesReply {
	if !c.may(acl.Describe, acl.Group(group)) {
		return protocol.RebalancesReply{ErrorCode: kerr.GroupAuthorizationFailed.Code}
	}
	return serve()
}
