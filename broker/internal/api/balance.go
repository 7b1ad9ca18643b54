package api

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/server"
	"github.com/ottla-dev/ottla/protocol"
)

const (
	balanceAPI             = "Balance" // in the audit log
	maxBalanceRequestBytes = 16 << 10
)

// balance serves the private [protocol.BalanceKey], v0. It needs the rights that listing and
// altering reassignments do.
func (c *connection) balance(header protocol.Header, body []byte) (server.Wait, error) {
	if len(body) > maxBalanceRequestBytes {
		return nil, fmt.Errorf("a request for balancing exceeds %d bytes", maxBalanceRequestBytes)
	}
	var req protocol.BalanceRequest
	if err := json.Unmarshal(body, &req); err != nil && header.Version == 0 {
		return nil, fmt.Errorf("a request for balancing: %w", protocol.ErrMalformed)
	}
	needed := acl.Alter
	if req.Action == protocol.BalanceStatus {
		needed = acl.Describe
	}
	return servePrivate(c, header, kmsg.AlterPartitionAssignments, func(ctx context.Context) protocol.BalanceReply {
		if !c.holds(needed, acl.Cluster()) && !c.deny(balanceAPI, needed, acl.Cluster()) {
			return protocol.BalanceReply{ErrorCode: kerr.ClusterAuthorizationFailed.Code}
		}
		reply := c.Controller.Balance(ctx, req)
		if c.Audit != nil && needed == acl.Alter && !req.DryRun && (reply.Changed || reply.ErrorCode != 0) {
			trail{&call{connection: c}, balanceAPI}.note(reply.ErrorCode, acl.Cluster(),
				"%.100s: brokers %v, topic %.300q, factor %d", req.Action, req.Brokers, req.Topic, req.Factor)
		}
		return reply
	})
}
