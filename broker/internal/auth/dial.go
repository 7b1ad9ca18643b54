package auth

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/xdg-go/scram"

	"github.com/ottla-dev/ottla/config"
)

// ownLogin is how this node logs in to others. One SCRAM client serves all its connections, since
// that remembers the keys which it has derived.
type ownLogin struct {
	config.Credential
	scram *scram.Client
}

func newOwnLogin(credential config.Credential) (own ownLogin, err error) {
	own.Credential = credential
	if own.Mechanism != "" && own.Mechanism != config.Plain {
		own.scram, err = scramClient(own.Mechanism, own.Username, own.Password)
	}
	return own, err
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

// OwnMechanism is "" if this node does not log in to the others.
func (l *Listener) OwnMechanism() string { return l.own.Mechanism }

// Prove logs in to another node. exchange sends it a token and returns its answer.
func (l *Listener) Prove(exchange func(token []byte) ([]byte, error)) error {
	if l.own.scram == nil {
		_, err := exchange([]byte("\x00" + l.own.Username + "\x00" + string(l.own.Password)))
		return err
	}
	conversation := l.own.scram.NewConversation()
	for answer := []byte(nil); ; {
		token, err := conversation.Step(string(answer))
		switch {
		case err != nil:
			return fmt.Errorf("SCRAM: %w", err)
		case conversation.Valid():
			return nil
		case conversation.Done():
			return errors.New("SCRAM: the other node does not know the password")
		}
		if answer, err = exchange([]byte(token)); err != nil {
			return err
		}
	}
}

// Refused tells the operator that a node would not let this one in. Callers retry such calls
// quietly, as they do when a node is down.
func (l *Listener) Refused(address string, err error) {
	const interval = 10 * time.Second
	now, last := time.Now().UnixNano(), l.lastWarning.Load()
	if now-last >= int64(interval) && l.lastWarning.CompareAndSwap(last, now) {
		l.Logger.Warn("cannot authenticate with another node: compare the ssl and sasl settings of both",
			"address", address, "err", err)
	}
}
