package api

import (
	"fmt"

	"github.com/ottla-dev/ottla/broker/internal/server"
)

// unlessStale marks the row of an API that tells clients where to go. While the node knows that its
// metadata is stale, such a request closes the connection.
//
// No reply would do. Clients believe a list of leaders, and after an error or an empty list they
// ask the same broker again. A closed connection is the one answer after which all of them try
// another. The requests before it on the connection still get their replies.
func unlessStale(r route) route {
	serve := r.serve
	r.serve = func(c call, body []byte, out *server.Output) (server.Wait, error) {
		if err := c.Controller.Stale(); err != nil {
			return nil, fmt.Errorf("%s is left to the other brokers: %w", c.route.name(), err)
		}
		return serve(c, body, out)
	}
	return r
}
