// Package node assembles the parts of one Ottla node, and owns the order in which they start and stop. It
// corresponds to Kafka's KafkaRaftServer, BrokerServer and ControllerServer. The file system and the
// network are arguments, so that whole clusters can run in a simulation.
//
// # Starting
//
// [Start] loads the keys, binds the ports, opens the directories and joins the metadata quorum. On a
// broker, broker.start in broker.go then does the following:
//
//  1. It recovers the logs, and registers with the controller.
//  2. It creates the fetchers, the coordinators and the request handler.
//  3. It starts applyMetadata, in apply.go, which passes each metadata image to [replica.Manager.Apply].
//     Every change of leader enters the broker there.
//  4. It waits until the controller has unfenced the broker, and then lets clients in.
//
// From then on requests do not pass through this package. They go from package server to package api, and
// produces and fetches go on to package replica.
//
// # Stopping
//
// [Node.Close], in stop.go, first hands the node's partitions and the quorum's leadership to other nodes.
// It then closes the parts, each before the parts that it uses.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync/atomic"

	"github.com/ottla-dev/ottla/broker/internal/api"
	"github.com/ottla-dev/ottla/broker/internal/auth"
	"github.com/ottla-dev/ottla/broker/internal/metrics"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/server"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/random"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/store"
)

// Options configure a node. All are required except Random, SnapshotEvery and FoundingLevel.
type Options struct {
	Config    *config.Config
	Logger    *slog.Logger
	FS        vfs.FS
	Network   Network
	OpenStore func(path string) (controller.Store, error)
	Random    *random.Source // nil for the operating system's
	// SnapshotEvery is the number of metadata entries between snapshots. Zero chooses the default.
	SnapshotEvery uint64
	// FoundingLevel is the highest format level at which this node creates a new cluster. Zero chooses the
	// highest that it supports.
	FoundingLevel format.Level
}

// A Node is a running broker, controller, or both.
type Node struct {
	Options
	requests metrics.Requests
	access   api.Access
	budget   *server.Budget

	// These are set while the node starts. Other goroutines may read them only once serving is true.
	listeners         []listener
	security          map[string]*auth.Listener // by listener name
	metricsPort       *metricsPort
	dirs              *store.Dirs
	controller        *controller.Node
	controllerServers []namedServer
	broker            *broker

	serving  atomic.Bool // all of the above is set
	stopping atomic.Bool
	stopped  chan struct{}
	err      error // why it stopped
}

type namedServer struct {
	name string
	*server.Server
}

// Start returns once the node serves, which in a cluster needs a quorum. ctx bounds only the start.
func Start(ctx context.Context, opts Options) (*Node, error) {
	n := &Node{
		Options: opts,
		access:  newAccess(opts.Config, opts.Logger),
		budget:  server.NewBudget(opts.Config.RequestMemoryBytes),
		stopped: make(chan struct{}),
	}
	if err := n.start(ctx); err != nil {
		if n.controller != nil && n.controller.Err() != nil {
			err = n.controllerFailure()
		}
		_ = n.stop(stopWithoutHandover, nil) // why the start failed matters more
		return nil, err
	}
	n.serving.Store(true)
	go n.stopOnFailure()
	return n, nil
}

func (n *Node) start(ctx context.Context) error {
	// Keys and ports come first, so that a mistake in either leaves the disk untouched.
	if err := n.openSecurity(); err != nil {
		return err
	}
	for _, configured := range n.Config.Listeners {
		l, err := bind(n.Network, configured)
		if err != nil {
			return err
		}
		n.listeners = append(n.listeners, l)
	}
	var err error
	n.metricsPort, err = n.serveMetrics()
	if err != nil {
		return err
	}
	paths := append([]string{n.Config.MetadataDir}, n.Config.LogDirs...)
	n.dirs, err = store.OpenDirs(n.FS, paths, n.Config.NodeID)
	if err != nil {
		return err
	}
	if err := n.refuseSecondCluster(); err != nil {
		return err
	}
	if err := n.startController(); err != nil {
		return err
	}
	if n.Config.IsBroker {
		n.broker = newBroker(n)
	}

	image, err := n.controller.Await(ctx, 1)
	if err != nil {
		return fmt.Errorf("join the metadata quorum: %w", err)
	}
	if err := n.awaitExistingCluster(ctx); err != nil {
		return err
	}
	if err := n.dirs.Adopt(image.ClusterID()); err != nil {
		return err
	}
	if n.broker != nil {
		return n.broker.start(ctx)
	}
	return nil
}

func (n *Node) startController() error {
	opts := controller.Options{
		Config:        n.Config,
		Logger:        n.Logger,
		ClusterID:     n.dirs.ClusterID(),
		DirectoryID:   n.dirs.IDs()[0],
		HasData:       n.dirs.HasPartitions(),
		IgnoresCase:   n.dirs.IgnoresCase(),
		SnapshotEvery: n.SnapshotEvery,
		FoundingLevel: n.FoundingLevel,
		Random:        n.Random.Fork("controller"),
		Dial: func(ctx context.Context, address string) (controller.Conn, error) {
			conn, err := n.dialerOf(n.Config.ControllerListener).DialLazy(ctx, address)
			if err != nil {
				return nil, err
			}
			return conn, nil
		},
	}
	if own := n.controllerListeners(); len(own) > 0 {
		opts.Address = own[0].advertised()
	}
	var err error
	if n.Config.IsController {
		opts.Store, err = n.OpenStore(controller.StorePath(n.Config.MetadataDir))
		if err != nil {
			return err
		}
	}
	n.controller, err = controller.Start(opts)
	if err != nil {
		if opts.Store != nil {
			err = errors.Join(err, opts.Store.Close())
		}
		return err
	}

	handler := api.NewController(n.apiNode())
	ready := make(chan struct{})
	close(ready)
	for _, l := range n.controllerListeners() {
		s := n.newServer(l, server.Options{
			Open:               func(client server.Client) (server.ConnHandler, error) { return handler.Open(l.Name, client) },
			Ready:              ready,
			ControllerListener: true, // there is no Admit, so no connection limit can lock the quorum out
			MaxFrameBytes:      controller.MaxCallBytes,
		})
		n.controllerServers = append(n.controllerServers, s)
		s.Start()
	}
	return nil
}

func (n *Node) apiNode() api.Node {
	return api.Node{
		Config: n.Config, Logger: n.Logger, Controller: n.controller,
		Requests: &n.requests, Security: n.security, Access: n.access,
	}
}

func (n *Node) controllerListeners() []listener {
	return slices.DeleteFunc(slices.Clone(n.listeners), func(l listener) bool { return !l.Controller })
}

func (n *Node) brokerListeners() []listener {
	return slices.DeleteFunc(slices.Clone(n.listeners), func(l listener) bool { return l.Controller })
}

func (n *Node) newServer(l listener, opts server.Options) namedServer {
	opts.Logger, opts.Budget = n.Logger.With("listener", l.Name), n.budget
	n.secure(l.Name, &opts)
	opts.IdleTimeout, opts.UnsentBytes = n.Config.ConnectionsMaxIdle, n.Config.SocketSendBufferBytes
	if opts.IdleTimeout <= 0 {
		opts.IdleTimeout = math.MaxInt64 / 4
	}
	return namedServer{name: l.Name, Server: server.New(l.socket, opts)}
}

// Done is closed once the node has stopped.
func (n *Node) Done() <-chan struct{} { return n.stopped }

// Addr is where a client on this machine reaches the node: its first listener for clients, or the
// controller listener of a node that is only a controller.
func (n *Node) Addr() string {
	if n.Config.IsBroker {
		return n.brokerListeners()[0].local()
	}
	return n.controllerListeners()[0].local()
}

// Image returns the newest metadata that the node has.
func (n *Node) Image() *metadata.Image {
	image, _ := n.controller.Await(context.Background(), 0) // cannot fail, since every image has index 0 or above
	return image
}

// BrokerImage returns the metadata that a broker has applied. It may be older than Image.
func (n *Node) BrokerImage() *metadata.Image { return n.broker.Metadata.Image() }

// Replicas returns a broker's replicas, for inspection.
func (n *Node) Replicas() *replica.Manager { return n.broker.Replicas }

// IsActiveController reports whether this node is the active controller.
func (n *Node) IsActiveController() bool { return n.controller.Status().Active }
