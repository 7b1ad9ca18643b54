package cli

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/ottla-dev/ottla/protocol"
)

// AskForRebalances makes the private request alone.
func AskForRebalances(ctx context.Context, address string, login sasl.Mechanism, group string) ([]protocol.Rebalance, error) {
	s := &session{route: &route{timeout: time.Hour, login: login}}
	return s.rebalances(ctx, membership{listedGroup: listedGroup{Name: group}, coordinatorAddress: address})
}
