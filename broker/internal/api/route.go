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

// A route is a row of the table.
type route struct {
	key      kmsg.Key
	min, max int16
	private  bool // see privateRow
	handling

	firstFlexible int16
	stats         *metrics.API // nil if it is private
}

func (r *route) name() string { return protocol.KeyName(r.key.Int16()) }

// A handling serves the body of a request, as [server.Session] describes.
type handling struct {
	serve     serveFunc
	waits     bool
	unmetered bool // no quota applies
}

type serveFunc func(c call, body []byte, out *server.Output) (server.Wait, error)

// A handler answers a request. A nil response closes the connection.
type handler[Req kmsg.Request] func(*call, Req) kmsg.Response

// keyOf returns the key of the API whose request is Req, which is a pointer.
func keyOf[Req kmsg.Request]() kmsg.Key {
	var none Req
	return kmsg.Key(none.Key())
}

// hot is the row of Produce or Fetch, which decode their own requests and check each topic as they go.
func hot(key kmsg.Key, lowest, highest int16, serve serveFunc) route {
	return route{key: key, min: lowest, max: highest, handling: handling{serve: serve}}
}

// inline is the row of a handler that answers at once, and keeps nothing of its request.
func inline[Req kmsg.Request](lowest, highest int16, handle handler[Req], who access[Req]) route {
	key := keyOf[Req]()
	serve := func(c call, body []byte, out *server.Output) (server.Wait, error) {
		if key != kmsg.ApiVersions { // with which idle nodes ping each other
			c.Pause()
			socket.ExpectLongWork()
		}
		req := key.Request().(Req)
		if err := c.decode(req, body); err != nil {
			return nil, err
		}
		return nil, c.countAndReply(serveChecked(&c, req, who, handle), out)
	}
	return route{key: key, min: lowest, max: highest, handling: handling{serve: serve}}
}

// waiting is the row of a handler that may block until its call's context ends. It owns its request.
func waiting[Req kmsg.Request](lowest, highest int16, handle handler[Req], who access[Req]) route {
	key := keyOf[Req]()
	serve := func(c call, body []byte, _ *server.Output) (server.Wait, error) {
		req := key.Request().(Req)
		if err := c.decode(req, bytes.Clone(body)); err != nil {
			return nil, err
		}
		return func(ctx context.Context, out *server.Output) error {
			_ = out.Flush() // the request takes effect even if its sender has gone
			c.ctx = ctx
			resp := serveChecked(&c, req, who, handle)
			c.resumeWorking()
			defer c.meters.Worked(c.resumed)
			return c.countAndReply(resp, out)
		}, nil
	}
	return route{key: key, min: lowest, max: highest, handling: handling{serve: serve, waits: true}}
}

func (c *call) countAndReply(resp kmsg.Response, out *server.Output) error {
	if resp == nil {
		return errNotServing
	}
	if err := c.socket.MakeRoom(inspect(resp, c.route.stats.Failed)); err != nil {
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
