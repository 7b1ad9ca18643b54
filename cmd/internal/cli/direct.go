package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"net"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/ottla-dev/ottla/protocol"
)

const maxDirectReplyBytes = 16 << 20

// A directConn is a connection to one address that bypasses the franz-go client. That client cannot say at
// which step a connection failed, and cannot send Ottla's private APIs, which brokers do not advertise.
type directConn struct {
	*protocol.Client
	socket       net.Conn
	stopWatching func() bool     // keeps the end of the context from closing the socket
	versions     map[int16]int16 // the highest version of each API; set by fetchVersions
}

// dialDirect returns a connection that lasts no longer than ctx.
func dialDirect(ctx context.Context, address string) (*directConn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	unbind := context.AfterFunc(ctx, func() { socket.Close() })
	client := protocol.NewClient(socket, clientID, maxDirectReplyBytes)
	return &directConn{Client: client, socket: socket, stopWatching: unbind}, nil
}

func (c *directConn) close() {
	c.stopWatching()
	c.socket.Close()
}

func (c *directConn) startTLS(config *tls.Config, host string) error {
	config = config.Clone()
	if config.ServerName == "" {
		config.ServerName = host
	}
	secured := tls.Client(c.socket, config)
	c.socket, c.Client = secured, protocol.NewClient(secured, clientID, maxDirectReplyBytes)
	return secured.Handshake()
}

func (c *directConn) fetchVersions() error {
	resp, err := protocol.Request[*kmsg.ApiVersionsResponse](c.Client, kmsg.NewPtrApiVersionsRequest())
	if err != nil {
		return err
	}
	c.versions = make(map[int16]int16)
	for _, api := range resp.ApiKeys {
		c.versions[api.ApiKey] = api.MaxVersion
	}
	return kerr.ErrorForCode(resp.ErrorCode)
}

func (c *directConn) logIn(ctx context.Context, login sasl.Mechanism, address string) error {
	_, err := c.LogIn(ctx, login, address)
	if refused, ok := errors.AsType[*protocol.LoginError](err); ok {
		return brokerError(refused.Code, refused.Reason)
	}
	return err
}
