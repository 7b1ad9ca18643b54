package api

import (
	"fmt"

	"github.com/ottla-dev/ottla/broker/internal/server"
)

// unlessStale marks the row of an API that tells clients where to go. While the node knows that its
// metadata is stale, such a request resets the connection.
//
// No reply would do. Clients believe a list of leaders, and after an error or an empty list they
// may ask the same broker again. Nor would an orderly close: franz-go takes one that follows its
// first request for a missing login, and does not retry.
func unlessStale(r route) route {
	serve := r.serve
	r.serve = func(c call, body []byte, out *server.Output) (server.Wait, error) {
		if err := c.Controller.Stale(); err != nil {
			return nil, server.Reset{Cause: fmt.Errorf("%s is left to the other brokers: %w", c.route.name(), err)}
		}
		return serve(c, body, out)
	}
	return r
}
