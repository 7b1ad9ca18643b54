package node

import (
	"fmt"
	"slices"

	"github.com/ottla-dev/ottla/broker/internal/auth"
	"github.com/ottla-dev/ottla/broker/internal/peer"
	"github.com/ottla-dev/ottla/broker/internal/server"
	"github.com/ottla-dev/ottla/config"
)

// openSecurity loads the keys of every listener that the node binds or connects to.
func (n *Node) openSecurity() error {
	names := []string{n.Config.ControllerListener}
	for _, l := range n.Config.Listeners {
		names = append(names, l.Name)
	}
	n.security = make(map[string]*auth.Listener)
	for _, name := range names {
		if n.security[name] != nil {
			continue
		}
		opened, err := auth.Open(auth.Options{
			Protection: n.Config.Protection(name), Logger: n.Logger.With("listener", name), FS: n.FS, Dial: n.Network.Dial,
		})
		if err != nil {
			return fmt.Errorf("listener %s: %w", name, err)
		}
		n.security[name] = opened
	}
	n.warnIfInsecure()
	return nil
}

// hasLogins reports whether the clients of any listener must prove who they are.
func (n *Node) hasLogins() bool { return slices.ContainsFunc(n.Config.Listeners, n.authenticates) }

func (n *Node) authenticates(l config.Listener) bool { return n.security[l.Name].Authenticates() }

func (n *Node) warnIfInsecure() {
	if n.hasLogins() && !n.Config.Authorize {
		n.Logger.Warn("whoever logs in may do everything, and even act as a node: set authorizer.class.name")
	}
	for _, l := range n.Config.Listeners {
		logger := n.Logger.With("listener", l.Name)
		switch p := n.Config.Protection(l.Name); {
		case auth.IsLoopback(l.Host):
		case !n.authenticates(l):
			logger.Warn("listening beyond loopback without authentication: anyone who can reach the port can use it; " +
				"see docs/guides/security.md")
		case p.TLS == nil:
			logger.Warn("listening beyond loopback without TLS: logins and records cross the network unencrypted")
		}
	}
}

func (n *Node) closeSecurity() {
	for _, l := range n.security {
		l.Close()
	}
}

// secure sets the TLS and SASL options of a listener's server from the listener's settings.
func (n *Node) secure(listener string, opts *server.Options) {
	opts.TLS = n.security[listener].ServerTLS()
	if sasl := n.Config.Protection(listener).SASL; sasl != nil {
		opts.LoginFrameBytes = min(sasl.MaxFrameBytes, opts.MaxFrameBytes)
	}
}

// dialer connects to the listener through which brokers replicate.
func (n *Node) dialer() peer.Dialer { return n.dialerOf(n.Config.InterBrokerListener) }

func (n *Node) dialerOf(listener string) peer.Dialer {
	return peer.Dialer{NodeID: n.Config.NodeID, Connect: n.Network.Dial, Security: n.security[listener]}
}
