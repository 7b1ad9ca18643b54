package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/ottla-dev/ottla/protocol"
)

const (
	maxDirectReplyBytes = 16 << 20
	maxLoginRounds      = 8
)

var errNotKafka = errors.New("what answers there does not speak the Kafka protocol")

// A directConn is a connection to one address, without the client library. That cannot say at
// which step a connection failed, and does not send the APIs that a broker leaves unadvertised.
type directConn struct {
	socket        net.Conn
	unbind        func() bool
	correlationID int32
	versions      map[int16]int16 // the highest of each API, once greet has asked
}

// dialDirect returns a connection that lasts no longer than ctx.
func dialDirect(ctx context.Context, address string) (*directConn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	// The first request then holds a newline, without which a web server would never answer it.
	const firstCorrelationID = '\n'
	unbind := context.AfterFunc(ctx, func() { socket.Close() })
	return &directConn{socket: socket, unbind: unbind, correlationID: firstCorrelationID}, nil
}

func (c *directConn) close() {
	c.unbind()
	c.socket.Close()
}

func (c *directConn) secure(config *tls.Config, host string) error {
	if config = config.Clone(); config.ServerName == "" {
		config.ServerName = host
	}
	secured := tls.Client(c.socket, config)
	c.socket = secured
	return secured.Handshake()
}

func (c *directConn) greet() error {
	resp, err := exchange[*kmsg.ApiVersionsResponse](c, kmsg.NewPtrApiVersionsRequest())
	if err != nil {
		return err
	}
	c.versions = make(map[int16]int16)
	for _, api := range resp.ApiKeys {
		c.versions[api.ApiKey] = api.MaxVersion
	}
	return kerr.ErrorForCode(resp.ErrorCode)
}

// handshake proposes a SASL mechanism. With a refusal come those that the listener takes.
func (c *directConn) handshake(mechanism string) (offered []string, err error) {
	resp, err := exchange[*kmsg.SASLHandshakeResponse](c, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism})
	if err != nil {
		return nil, err
	}
	return resp.SupportedMechanisms, kerr.ErrorForCode(resp.ErrorCode)
}

func (c *directConn) logIn(ctx context.Context, login sasl.Mechanism, address string) error {
	if offered, err := c.handshake(login.Name()); errors.Is(err, kerr.UnsupportedSaslMechanism) {
		return refusal(err, "it takes "+strings.Join(offered, " or ")+", not "+login.Name())
	} else if err != nil {
		return err
	}
	conversation, message, err := login.Authenticate(ctx, address)
	for round := 0; err == nil; round++ {
		if round == maxLoginRounds {
			return errors.New("the login does not come to an end")
		}
		var resp *kmsg.SASLAuthenticateResponse
		resp, err = exchange[*kmsg.SASLAuthenticateResponse](c, &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: message})
		if err != nil {
			return err
		}
		if resp.ErrorCode != 0 {
			return refusalOf(resp.ErrorCode, resp.ErrorMessage)
		}
		var done bool
		if done, message, err = conversation.Challenge(resp.SASLAuthBytes); done && len(message) == 0 {
			break
		}
	}
	return err
}

// exchange sends a request at the version that it carries.
func exchange[Response kmsg.Response](c *directConn, req kmsg.Request) (Response, error) {
	resp := req.ResponseKind().(Response)
	body, err := c.call(req.Key(), req.GetVersion(), req.IsFlexible(), req.AppendTo(nil))
	if err == nil && resp.ReadFrom(body) != nil {
		err = errNotKafka
	}
	return resp, err
}

// call sends the body of a request, and returns that of the reply.
func (c *directConn) call(key, version int16, flexible bool, body []byte) ([]byte, error) {
	header := protocol.Header{Key: key, Version: version, CorrelationID: c.correlationID, ClientID: []byte(clientID)}
	c.correlationID++
	frame := append(protocol.AppendRequestHeader(nil, header, flexible), body...)
	protocol.SetSize(frame, len(frame))
	if _, err := c.socket.Write(frame); err != nil {
		return nil, err
	}
	prefix := make([]byte, protocol.SizeLength)
	if _, err := io.ReadFull(c.socket, prefix); err != nil {
		return nil, err
	}
	size := protocol.Size(prefix)
	if size < 0 || size > maxDirectReplyBytes {
		return nil, fmt.Errorf("%w: its reply begins with %q", errNotKafka, prefix)
	}
	reply := make([]byte, size)
	if _, err := io.ReadFull(c.socket, reply); err != nil {
		return nil, err
	}
	reply, err := protocol.ParseResponse(reply, header, flexible)
	if err != nil {
		return nil, errNotKafka
	}
	return reply, nil
}
