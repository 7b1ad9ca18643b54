package coordinator

import (
	"context"

	"github.com/ottla-dev/ottla/coordinator/internal/group/machine"
	"github.com/ottla-dev/ottla/protocol"
)

// Rebalances returns a group's recent rebalances. It serves Ottla's own API, [protocol.RebalancesKey].
func (c *Coordinator) Rebalances(ctx context.Context, id string) protocol.RebalancesReply {
	return serveGroups(ctx, c, []string{id},
		func(s *machine.Groups, _ int) protocol.RebalancesReply { return s.Rebalances(id) },
		func(_ int, code int16) protocol.RebalancesReply { return protocol.RebalancesReply{ErrorCode: code} })[0]
}
