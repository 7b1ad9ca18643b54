// Package broker runs Ottla inside a Go program. It is the same broker that the ottla command
// runs, and takes the same settings: Kafka's property names.
//
//	b, err := broker.Start(ctx, broker.Options{Settings: map[string]string{
//		"listeners": "PLAINTEXT://localhost:0",
//		"log.dirs":  dir,
//	}})
//	if err != nil {
//		return err
//	}
//	defer b.Close()
//	// Point any Kafka client at b.Addr().
//
// Several brokers can run in one process. None reads the environment or a settings file.
package broker

import (
	"context"
	"log/slog"

	"github.com/ottla-dev/ottla/broker/internal/node"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/vfs"
)

// Options configure a broker. With none it serves on localhost:9092 and keeps its data in ./data.
type Options struct {
	// Settings maps property names, as in Kafka's server.properties, to their values.
	Settings map[string]string
	// Logger receives the broker's logs. Nil means [slog.Default].
	Logger *slog.Logger
}

// A Broker is a running node: a broker, a controller, or by default both.
type Broker struct{ node *node.Node }

// Start returns once the node serves requests. In a cluster that needs a majority of the voters, so start
// the nodes concurrently. Cancelling ctx abandons the start, and has no effect once Start has returned.
func Start(ctx context.Context, opts Options) (*Broker, error) {
	logger := opts.Logger
	if logger == nil {
		logger = slog.Default()
	}
	cfg, warnings, err := config.New(opts.Settings)
	if err != nil {
		return nil, err
	}
	for _, warning := range warnings {
		logger.Warn(warning)
	}
	started, err := node.Start(ctx, node.Options{
		Config:    cfg,
		Logger:    logger,
		FS:        vfs.OS(),
		Network:   node.TCP{},
		OpenStore: controller.OpenStore,
	})
	if err != nil {
		return nil, err
	}
	return &Broker{node: started}, nil
}

// Addr is the host:port at which clients on this machine reach the node, with the real port if the settings
// gave 0. It is that of the first listener for clients, or of the controller listener if the node is only a
// controller.
func (b *Broker) Addr() string { return b.node.Addr() }

// MetricsAddr is the host:port of /metrics, /healthz and /readyz, or "" if they are not served.
func (b *Broker) MetricsAddr() string { return b.node.MetricsAddr() }

// NodeID is the node's node.id.
func (b *Broker) NodeID() int32 { return b.node.Config.NodeID }

// Done is closed once the node has stopped, through Close or because of a failure. After a failure, Close
// returns the reason.
func (b *Broker) Done() <-chan struct{} { return b.node.Done() }

// Close moves the node's leaderships to other brokers, if there are any, flushes its logs and stops
// it. It may be called more than once.
func (b *Broker) Close() error { return b.node.Close() }
