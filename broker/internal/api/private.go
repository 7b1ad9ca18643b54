package api

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/server"
)

// privateRow makes the route of one of Ottla's own APIs. Such an API has only version 0, is not
// advertised, and has no request metrics. It is not subject to checkLimitsAndCharge, and must bound the
// size of its own requests.
func privateRow(key int16, h handling) route {
	return route{
		key: kmsg.Key(key), handling: h,
		private: true, firstFlexible: math.MaxInt16,
	}
}

// nodesOnly adapts the handler of calls between nodes, which need ClusterAction and count against no
// quota. The connection is closed if the caller lacks the right, or if the handler fails. The handler may
// block until its call's context ends.
func nodesOnly(handle func(c *call, request []byte) ([]byte, error)) handling {
	serve := func(c call, body []byte, _ *server.Output) (server.DelayedReply, error) {
		if !c.may(acl.ClusterAction, acl.Cluster()) {
			return nil, fmt.Errorf("%q may not act as a node of the cluster: if it is one, add it to super.users",
				c.client.Principal)
		}
		request := bytes.Clone(body)
		return c.awaitPrivate(func() ([]byte, error) {
			reply, err := handle(&c, request)
			if err != nil {
				return nil, fmt.Errorf("call from another node: %w", err)
			}
			return reply, nil
		}), nil
	}
	return handling{serve: serve, unmetered: true}
}

// jsonReply adapts the handler of an API that Ottla's command line calls, and encodes its reply as JSON.
// authorize checks the client's rights, and calls serve if they suffice. The handler may block until its
// call's context ends.
func jsonReply[Req, Reply any](
	decode func(body []byte) (Req, error),
	authorize func(c *call, req Req, serve func() Reply) Reply,
	handle func(*call, Req) Reply,
) handling {
	return handling{serve: func(c call, body []byte, _ *server.Output) (server.DelayedReply, error) {
		req, err := decode(body)
		if err != nil {
			return nil, c.malformed(err)
		}
		return c.awaitPrivate(func() ([]byte, error) {
			if err := c.socket.ChargeSlowBuild(c.image().PartitionCount() * bytesPerPartition); err != nil {
				return nil, err
			}
			reply := authorize(&c, req, func() Reply { return handle(&c, req) })
			c.resumeRequestTimer()
			encoded, err := json.Marshal(reply)
			if err != nil {
				return nil, err
			}
			return encoded, c.socket.ReserveReply(len(encoded))
		}), nil
	}}
}

// awaitPrivate returns the delayed reply of a private request. It runs answer, which may block, and sends
// the result as the reply's body.
func (c *call) awaitPrivate(answer func() ([]byte, error)) server.DelayedReply {
	return func(ctx context.Context, out *server.Output) error {
		if err := out.Flush(); err != nil {
			return err
		}
		c.ctx = ctx
		body, err := answer()
		if err != nil {
			return err
		}
		c.throttle(out)
		frame := out.Begin(c.header, c.flexible())
		return out.End(frame, append(out.Bytes(), body...))
	}
}
