package auth

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/twmb/franz-go/pkg/sasl"
	saslplain "github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/xdg-go/scram"

	"github.com/ottla-dev/ottla/config"
)

// newOwnLogin returns the SASL mechanism with which this node logs in to others, or nil if it does not
// log in.
func newOwnLogin(credential config.Credential) (sasl.Mechanism, error) {
	switch credential.Mechanism {
	case "":
		return nil, nil
	case config.Plain:
		return saslplain.Auth{User: credential.Username, Pass: string(credential.Password)}.AsMechanism(), nil
	}
	client, err := scramClient(credential.Mechanism, credential.Username, credential.Password)
	return scramLogin{credential.Mechanism, client}, err
}

// A scramLogin is the client side of SCRAM. All of a node's connections share one scram.Client, which
// caches the keys that it derives from the password. franz-go's mechanism would derive them again for
// each connection.
type scramLogin struct {
	name   string
	client *scram.Client
}

func (s scramLogin) Name() string { return s.name }

func (s scramLogin) Authenticate(context.Context, string) (sasl.Session, []byte, error) {
	session := scramSession{s.client.NewConversation()}
	_, first, err := session.Challenge(nil)
	return session, first, err
}

type scramSession struct{ conversation *scram.ClientConversation }

func (s scramSession) Challenge(answer []byte) (done bool, token []byte, err error) {
	next, err := s.conversation.Step(string(answer))
	switch {
	case err != nil:
		return false, nil, fmt.Errorf("SCRAM: %w", err)
	case s.conversation.Valid():
		return true, nil, nil
	case s.conversation.Done():
		return false, nil, errors.New("SCRAM: the other node does not know the password")
	}
	return false, []byte(next), nil
}

// Encrypt starts TLS on a connection to another node, if the listener has TLS.
func (l *Listener) Encrypt(ctx context.Context, socket net.Conn, address string) (net.Conn, error) {
	if l.keyring == nil {
		return socket, nil
	}
	host, _, _ := net.SplitHostPort(address)
	secured := tls.Client(socket, l.keyring.clientConfig(host))
	if err := secured.HandshakeContext(ctx); err != nil {
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	return secured, nil
}

// OwnLogin returns the SASL mechanism with which this node logs in to others, or nil if it does not log
// in.
func (l *Listener) OwnLogin() sasl.Mechanism { return l.own }

// Refused logs, at most every 10 seconds, that authentication with another node has failed. Without this
// the operator would see nothing, since callers retry silently, as they do when a node is down.
func (l *Listener) Refused(address string, err error) {
	l.refusedWarning.Do(func() {
		l.Logger.Warn("cannot authenticate with another node: compare the ssl and sasl settings of both",
			"address", address, "err", err)
	})
}
