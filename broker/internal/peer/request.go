package peer

import (
	"bytes"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Request sends one of Kafka's requests, at the version that it has, and returns the response.
func (c *Conn) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	body, err := c.roundTrip(ctx, func() (Sent, error) { return c.Send(req) }, c.Receive)
	if err != nil {
		return nil, err
	}
	resp := req.ResponseKind()
	return resp, resp.ReadFrom(bytes.Clone(body)) // which the response may point into
}
