package api

import (
	"bytes"
	"context"
	"fmt"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/server"
	"github.com/ottla-dev/ottla/protocol"
)

// nodeCall serves a private API that only the nodes of the cluster may call, in version 0.
func (c *connection) nodeCall(name string, header protocol.Header, body []byte,
	serve func(context.Context, []byte) ([]byte, error),
) (server.Wait, error) {
	if !c.holds(acl.ClusterAction, acl.Cluster()) {
		c.deny(name, acl.ClusterAction, acl.Cluster())
		return nil, fmt.Errorf("%q may not act as a node of the cluster: if it is one, add it to super.users",
			c.client.Principal)
	}
	header.ClientID = nil
	request := bytes.Clone(body)
	return func(ctx context.Context, out *server.Output) error {
		if err := out.Flush(); err != nil {
			return err
		}
		answer, err := serve(ctx, request)
		if err != nil {
			return fmt.Errorf("call from another node: %w", err)
		}
		frame := out.Begin(header, false)
		return out.End(frame, append(out.Bytes(), answer...))
	}, nil
}
