package api

import (
	"encoding/json"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/protocol"
)

const maxBalanceRequestBytes = 16 << 10

// balance serves the private [protocol.BalanceKey].
func balance(c *call, req protocol.BalanceRequest) protocol.BalanceReply {
	reply := c.Controller.Balance(c.ctx, req)
	alters := req.Action != protocol.BalanceStatus && !req.DryRun
	if c.Audit != nil && alters && (reply.Changed || reply.ErrorCode != 0) {
		changeAuditor{c, c.route.name()}.logChange(reply.ErrorCode, acl.Cluster(),
			"%.100s: brokers %v, topic %.300q, factor %d", req.Action, req.Brokers, req.Topic, req.Factor)
	}
	return reply
}

func decodeBalance(body []byte) (protocol.BalanceRequest, error) {
	var req protocol.BalanceRequest
	if len(body) > maxBalanceRequestBytes {
		return req, fmt.Errorf("the request exceeds %d bytes", maxBalanceRequestBytes)
	}
	if json.Unmarshal(body, &req) != nil {
		return req, protocol.ErrMalformed
	}
	return req, nil
}

// authorizeBalance requires the same rights as listing and altering partition reassignments do.
func authorizeBalance(c *call, req protocol.BalanceRequest, serve func() protocol.BalanceReply) protocol.BalanceReply {
	needed := acl.Alter
	if req.Action == protocol.BalanceStatus {
		needed = acl.Describe
	}
	if !c.may(needed, acl.Cluster()) {
		return protocol.BalanceReply{ErrorCode: kerr.ClusterAuthorizationFailed.Code}
	}
	return serve()
}
