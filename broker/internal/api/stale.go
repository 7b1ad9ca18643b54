package api

import (
	"fmt"

	"github.com/ottla-dev/ottla/broker/internal/server"
)

// unlessStale wraps the route of an API that tells clients which broker to use. While the node knows that
// its metadata is stale, such a request resets the connection, so that the client asks another broker.
//
// No response would achieve that. Clients trust a list of leaders, and after an error or an empty list
// they may ask the same broker again. An orderly close does not work either: if it follows the first
// request, franz-go concludes that SASL is missing and does not retry.
func unlessStale(r route) route {
	serve := r.serve
	r.serve = func(c call, body []byte, out *server.Output) (server.DelayedReply, error) {
		if err := c.Controller.Stale(); err != nil {
			return nil, server.ResetError{Cause: fmt.Errorf("%s is left to the other brokers: %w", c.route.name(), err)}
		}
		return serve(c, body, out)
	}
	return r
}
