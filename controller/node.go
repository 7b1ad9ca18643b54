// Package controller keeps the cluster's metadata. Every node runs a [Node], which follows the
// committed metadata log, publishes it as images, and forwards requests to the active controller.
// The node that leads the Raft quorum is that controller: it watches the brokers, and turns
// requests and failures into entries of the log, one at a time. A node that is a broker also runs a
// [Client], which speaks for the broker to whichever node is the active controller.
//
// docs/clusters.md describes founding, membership and failover.
//
// This package is exported for the broker's use and may change in any release.
package controller

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/internal/quorum"
	"github.com/ottla-dev/ottla/controller/internal/store"
	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/random"
)

type (
	// A Conn is a connection to another node. It takes one call at a time, returns when the
	// call's context ends, and is dead after an error. Call arrives at [Node.Serve] of the other
	// node, and Ping makes a round trip to any listener.
	Conn = wire.Conn
	// A Store holds a controller's Raft log.
	Store = store.Store
	// A MemStore is a Store for simulations. It can be given to one node after another.
	MemStore = store.Mem
)

// StorePath is where a node with this metadata directory keeps its Store.
func StorePath(metadataDir string) string { return filepath.Join(metadataDir, "quorum", "raft.db") }

// OpenStore opens the file at path, creating it and its directory if need be.
func OpenStore(path string) (Store, error) { return store.Open(path) }

// NewMemStore returns an empty MemStore.
func NewMemStore() *MemStore { return store.NewMem() }

// ErrClosed is the error of calls that the node's Close has ended.
var ErrClosed = errors.New("the node is shutting down")

// ErrSecondCluster stops a node that has founded a cluster while another has it as a voter.
var ErrSecondCluster = quorum.ErrSecondCluster

// Options describe one node.
type Options struct {
	Config *config.Config
	Logger *slog.Logger
	// Store is nil on a node that is only a broker. The node closes it.
	Store Store
	// Dial connects to host:port. Where nothing listens its error matches syscall.ECONNREFUSED.
	Dial func(ctx context.Context, address string) (Conn, error)
	// Address is the advertised controller listener, or "" if the node has none.
	Address string
	// ClusterID is that of the data directory, or "" if the directory is new.
	ClusterID string
	// DirectoryID is the directory.id of the metadata directory, by which Kafka's tools name a voter.
	DirectoryID [16]byte
	// HasData says that partitions exist, over which no cluster may be founded.
	HasData bool
	// IgnoresCase says that file names in the node's data directories do.
	IgnoresCase bool
	// SnapshotEvery is the number of entries between snapshots. Zero chooses the default.
	SnapshotEvery uint64
	// FoundingLevel is the highest format level at which this node founds a cluster. Zero chooses
	// the highest that it supports.
	FoundingLevel format.Level
	// Random gives the ids of topics, of this process and of a new cluster. Nil is the operating
	// system's. No two processes may have the same stream, even one after the other.
	Random *random.Source

	// Tests stand in for other releases, and reach limits sooner.
	levels           metadata.Levels
	maxMetadataBytes int
}

// A Node is one process's part in the control of the cluster. It is safe for concurrent use.
type Node struct {
	opts     Options
	cfg      *config.Config
	log      *slog.Logger
	pool     *wire.Pool
	mux      wire.Mux
	quorum   *quorum.Quorum
	machine  *machine
	topicIDs *random.Source

	ctx     context.Context // ends on Close or failure, which is its cause
	stop    context.CancelCauseFunc
	workers sync.WaitGroup // started through spawn
	spawnMu sync.Mutex     // orders spawn and Close
	failed  chan struct{}
	failure sync.Once

	active        watched[*active] // nil unless this node is the active controller
	unclean       atomic.Uint64
	registeredAt  atomic.Uint64 // the index at which the quorum first answered this controller
	commitLatency atomic.Int64  // nanoseconds; only the active controller writes it
}

// Start returns at once, and finds or founds the quorum in the background.
func Start(opts Options) (*Node, error) {
	cfg := opts.Config
	if cfg.IsController != (opts.Store != nil) {
		return nil, errors.New("a node needs a metadata store if and only if it is a controller")
	}
	if opts.levels == (metadata.Levels{}) {
		opts.levels = metadata.Levels{Min: format.MinLevel, Max: format.MaxLevel}
	}
	opts.maxMetadataBytes = cmp.Or(opts.maxMetadataBytes, maxMetadataBytes)
	n := &Node{
		opts: opts, cfg: cfg, log: opts.Logger, pool: wire.NewPool(opts.Dial), mux: wire.Mux{},
		machine: newMachine(opts.levels), failed: make(chan struct{}),
		topicIDs: opts.Random.Fork("topic ids"),
	}
	quorumOptions, err := n.quorumOptions()
	if err != nil {
		return nil, err
	}
	n.ctx, n.stop = context.WithCancelCause(context.Background())
	n.quorum = quorum.New(quorumOptions, n.mux)
	n.handleCalls()
	n.spawn(func() { n.fail(n.quorum.Run(n.ctx)) })
	if cfg.IsController {
		n.spawn(n.control)
		n.spawn(n.registerController)
	}
	return n, nil
}

// spawn runs f unless the node has stopped.
func (n *Node) spawn(f func()) {
	n.spawnMu.Lock()
	defer n.spawnMu.Unlock()
	if n.ctx.Err() == nil {
		n.workers.Go(f)
	}
}

// fail stops the node because of err, unless that is nil or the node has stopped already.
func (n *Node) fail(err error) {
	if err == nil || n.ctx.Err() != nil {
		return
	}
	n.failure.Do(func() {
		n.stop(err)
		close(n.failed)
	})
}

// Failed is closed when the node has stopped by itself, and the process must stop serving.
func (n *Node) Failed() <-chan struct{} { return n.failed }

// Err says why Failed is closed, and is nil until then.
func (n *Node) Err() error {
	select {
	case <-n.failed:
		return context.Cause(n.ctx)
	default:
		return nil
	}
}

// Close stops the node without telling anyone. A controlled shutdown first calls [Client.Leave]
// and Abdicate.
func (n *Node) Close() error {
	n.spawnMu.Lock()
	n.stop(ErrClosed)
	n.spawnMu.Unlock()
	n.workers.Wait()
	n.pool.Close()
	if n.opts.Store == nil {
		return nil
	}
	return n.opts.Store.Close()
}

// bind returns a context that also ends when the node stops, with the reason as its cause.
func (n *Node) bind(ctx context.Context) (context.Context, context.CancelFunc) {
	return either(ctx, n.ctx)
}

// Serve answers a call from another node, and may park. connection must last as long as the caller's
// connection does, and then end. After an error the connection should be closed.
func (n *Node) Serve(connection context.Context, request []byte) ([]byte, error) {
	ctx, cancel := n.bind(context.WithValue(connection, connectionKey{}, connection))
	defer cancel()
	reply, err := n.mux.Serve(ctx, request)
	if ctx.Err() != nil || n.ctx.Err() != nil {
		return nil, ErrClosed // and not a refusal, which the caller would take as final
	}
	return reply, err
}

type connectionKey struct{}

// connectionOf returns the context of the connection that a call came over, which outlasts the
// call's own. That of a call from this process never ends.
func connectionOf(ctx context.Context) context.Context {
	if connection, ok := ctx.Value(connectionKey{}).(context.Context); ok {
		return connection
	}
	return context.Background()
}

// Await returns the newest committed image once its index is at least index. Every image from
// index 1 on has the cluster's id.
func (n *Node) Await(ctx context.Context, index uint64) (*metadata.Image, error) {
	if image := n.image(); image.Index() >= index {
		return image, nil
	}
	ctx, cancel := n.bind(ctx)
	defer cancel()
	return n.machine.image.await(ctx, func(m *metadata.Image) bool { return m.Index() >= index })
}

func (n *Node) image() *metadata.Image {
	image, _ := n.machine.image.get()
	return image
}
