package node

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"golang.org/x/net/netutil"

	"github.com/ottla-dev/ottla/broker/internal/lag"
	"github.com/ottla-dev/ottla/broker/internal/metrics"
)

// maxMetricsConnections keeps the metrics port from using up the descriptors that logs need.
const maxMetricsConnections = 128

// A metricsPort is the node's HTTP server.
type metricsPort struct {
	address net.Addr
	server  *http.Server
	done    chan struct{}
}

// serveMetrics starts the HTTP server. It returns nil if the port is turned off, or if it is the default
// one and cannot be bound: a second broker on a laptop should still start.
func (n *Node) serveMetrics() (*metricsPort, error) {
	address := n.Config.MetricsListen
	if address == "" {
		return nil, nil
	}
	socket, err := n.Network.Listen(address)
	if err != nil {
		err = listenError(address, "metrics", "ottla.metrics.listen (--metrics-listen)", err)
		if !n.Config.MetricsListenIsDefault {
			return nil, err
		}
		n.Logger.Warn("serving without metrics and health checks", "reason", err)
		return nil, nil
	}
	handler := metrics.Handler(n.snapshot, n.notReady, n.Config.MetricsProfiling)
	if !n.Config.MetricsArePublic && (n.hasLogins() || n.Config.Authorize) {
		handler = metrics.Private(handler, socket.Addr())
		n.Logger.Info("other hosts get only the health checks of the metrics port; "+
			"to let them scrape it, set ottla.metrics.listen", "address", address)
	}
	port := &metricsPort{address: socket.Addr(), done: make(chan struct{}), server: &http.Server{
		Handler:        handler,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   time.Minute,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       slog.NewLogLogger(n.Logger.Handler(), slog.LevelWarn),
	}}
	go func() {
		defer close(port.done)
		_ = port.server.Serve(netutil.LimitListener(socket, maxMetricsConnections)) // ends with Close
	}()
	return port, nil
}

func (p *metricsPort) close() {
	p.server.Close()
	<-p.done
}

// MetricsAddr is the address of the metrics port, or "" if there is none.
func (n *Node) MetricsAddr() string {
	if n.metricsPort == nil {
		return ""
	}
	return n.metricsPort.address.String()
}

// notReady returns the reason that /readyz gives, or "" if the node is ready. While a node is not ready,
// clients should not be sent to it, and a rolling restart should wait. Anyone may read the reason, so it
// names no topic.
func (n *Node) notReady() string {
	switch {
	case n.stopping.Load():
		return "stopping"
	case !n.serving.Load():
		return "starting: recovering logs, or waiting for the metadata quorum"
	}
	// This comes first, because a node that is behind cannot see in its metadata that it is fenced.
	if err := n.controller.Stale(); err != nil {
		return "stale: " + err.Error()
	}
	if n.broker == nil {
		if !n.controller.CaughtUp() {
			return "catching up: this controller has yet to get the newest metadata from the quorum"
		}
		return ""
	}
	if !n.broker.Metadata.Image().Broker(n.Config.NodeID).Active() {
		return "fenced: the controller has not been hearing from this broker, or it fell behind the metadata"
	}
	if behind := n.broker.catchingUp.Load(); behind > 0 {
		return fmt.Sprintf("catching up: %d of this broker's replicas have not been in sync since it started", behind)
	}
	return ""
}

func (n *Node) snapshot() metrics.Snapshot {
	snapshot := metrics.Snapshot{ID: n.Config.NodeID, Requests: &n.requests, Memory: n.budget.Usage()}
	snapshot.Access = metrics.Access{Audit: n.access.Audit, Quotas: n.access.Quotas}
	if !n.serving.Load() {
		return snapshot
	}
	snapshot.Quorum, snapshot.Image = n.controller.Status(), n.Image()
	// A node that is only a controller has no security settings for the brokers' listener, so it tries
	// those of the controller listener.
	snapshot.Surveyor = lag.Surveyor{Dialer: n.dialerOf(n.Config.ControllerListener)}
	servers := n.controllerServers
	if b := n.broker; b != nil {
		servers = slices.Concat(servers, b.servers)
		snapshot.Access.Connections = b.connections
		snapshot.Replicas, snapshot.FetchSessions = b.Replicas, b.Sessions.Len()
		snapshot.PurgedForSpace = b.purgedForSpace.Load()
		snapshot.Groups = b.Coordinator.GroupStats()
		snapshot.Transactions = metrics.Transactions{
			MaxTimeout: b.Metadata.Config().Transactions.MaxTimeout,
			Decisions:  b.Transactions.Counters(), Markers: b.markerSender, Verifier: b.Verifier,
		}
		snapshot.Surveyor = lag.Surveyor{Dialer: n.dialer(), Local: b.handler.Lag}
	}
	for _, s := range servers {
		snapshot.Listeners = append(snapshot.Listeners,
			metrics.Listener{Name: s.name, Connections: s.Connections(), SendfileBytes: s.SendfileBytes()})
	}
	return snapshot
}
