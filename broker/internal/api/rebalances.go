package api

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/server"
	"github.com/ottla-dev/ottla/protocol"
)

// rebalances serves the private [protocol.RebalancesKey], v0, to those who may describe the group.
func (c *connection) rebalances(header protocol.Header, body []byte) (server.Wait, error) {
	if header.Version != 0 {
		return nil, fmt.Errorf("version %d of the request for a group's rebalances is newer than this broker", header.Version)
	}
	if len(body) > math.MaxInt16 {
		return nil, fmt.Errorf("a request for a group's rebalances names it in more than %d bytes", math.MaxInt16)
	}
	// To quotas it is one more DescribeGroups.
	request := call{connection: c, route: c.routes[kmsg.DescribeGroups.Int16()], received: time.Now()}
	request.meter(header.ClientID)
	defer request.stopWorking()
	header.ClientID = nil
	id := string(body)
	allowed := c.holds(acl.Describe, acl.Group(id)) || c.deny("Rebalances", acl.Describe, acl.Group(id))
	return func(ctx context.Context, out *server.Output) error {
		if err := out.Flush(); err != nil {
			return err
		}
		reply := protocol.RebalancesReply{ErrorCode: kerr.GroupAuthorizationFailed.Code}
		if allowed {
			reply = c.Coordinator.Rebalances(ctx, id)
		}
		request.resumeWorking()
		encoded, err := json.Marshal(reply)
		if err != nil {
			return err
		}
		request.throttle(out)
		frame := out.Begin(header, false)
		return out.End(frame, append(out.Bytes(), encoded...))
	}, nil
}
