package api

import (
	"bytes"
	"context"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/metrics"
	"github.com/ottla-dev/ottla/broker/internal/server"
	"github.com/ottla-dev/ottla/broker/internal/socket"
	"github.com/ottla-dev/ottla/protocol"
)

// A route is a row of the tables in table.go: one API, its versions, and how it is served.
type route struct {
	key      kmsg.Key
	min, max int16
	private  bool // see privateRow
	handling

	firstFlexible int16        // the first version with tagged fields (KIP-482)
	stats         *metrics.API // nil if it is private
}

func (r *route) name() string { return protocol.KeyName(r.key.Int16()) }

// A handling says how the requests of a route are served.
type handling struct {
	serve     serveFunc
	blocks    bool // the route was made by blocking
	unmetered bool // no quota applies
}

// A serveFunc serves the body of a request, under the contract of [server.ConnHandler.Handle].
type serveFunc func(c call, body []byte, out *server.Output) (server.DelayedReply, error)

// A handler answers a decoded request. If it returns nil, the connection is closed.
type handler[Req kmsg.Request] func(*call, Req) kmsg.Response

// keyOf returns the key of the API whose request is Req, which is a pointer.
func keyOf[Req kmsg.Request]() kmsg.Key {
	var none Req
	return kmsg.Key(none.Key())
}

// dataPath makes the route of Produce or Fetch. For speed, these decode their own requests and encode
// their own responses. They have no accessRule, and check the rights for each topic as they reach it.
func dataPath(key kmsg.Key, lowest, highest int16, serve serveFunc) route {
	return route{key: key, min: lowest, max: highest, handling: handling{serve: serve}}
}

// inline makes the route of a handler that runs on the connection's reader goroutine. The request may
// point into the frame, so the handler must keep no part of it.
func inline[Req kmsg.Request](lowest, highest int16, handle handler[Req], rule accessRule[Req]) route {
	key := keyOf[Req]()
	serve := func(c call, body []byte, out *server.Output) (server.DelayedReply, error) {
		// The handler may compute for a long time. ApiVersions does not, and idle nodes ping each other
		// with it, so it is not worth waking the runtime for.
		if key != kmsg.ApiVersions {
			c.BeforeBlocking()
			socket.ExpectLongWork()
		}
		req := key.Request().(Req)
		if err := c.decode(req, body); err != nil {
			return nil, err
		}
		return nil, c.countAndReply(serveChecked(&c, req, rule, handle), out)
	}
	return route{key: key, min: lowest, max: highest, handling: handling{serve: serve}}
}

// blocking makes the route of a handler that may wait, until its call's context ends. It runs as a
// delayed reply. Its request is decoded from a copy of the frame, so the handler may keep it.
func blocking[Req kmsg.Request](lowest, highest int16, handle handler[Req], rule accessRule[Req]) route {
	key := keyOf[Req]()
	serve := func(c call, body []byte, _ *server.Output) (server.DelayedReply, error) {
		req := key.Request().(Req)
		if err := c.decode(req, bytes.Clone(body)); err != nil {
			return nil, err
		}
		return func(ctx context.Context, out *server.Output) error {
			_ = out.Flush() // the request takes effect even if its sender has gone
			c.ctx = ctx
			resp := serveChecked(&c, req, rule, handle)
			c.resumeRequestTimer()
			defer c.meters.ChargeRequestTime(c.resumed)
			return c.countAndReply(resp, out)
		}, nil
	}
	return route{key: key, min: lowest, max: highest, handling: handling{serve: serve, blocks: true}}
}

// countAndReply counts the error codes in resp for the metrics, reserves memory for the reply, and writes
// it. A nil resp closes the connection.
func (c *call) countAndReply(resp kmsg.Response, out *server.Output) error {
	if resp == nil {
		return errNotServing
	}
	if err := c.socket.ReserveReply(inspectResponse(resp, c.route.stats.Failed)); err != nil {
		return err
	}
	return c.reply(resp, out)
}

func firstFlexible(key kmsg.Key) int16 {
	req := key.Request()
	for version := range req.MaxVersion() + 1 {
		req.SetVersion(version)
		if req.IsFlexible() {
			return version
		}
	}
	return math.MaxInt16
}
