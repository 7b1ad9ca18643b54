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
	// A Conn is a connection to another node. It takes one call at a time, returns when the call's
	// context ends, and cannot be used after an error. Its Call arrives at the other node's [Node.Serve],
	// and its Ping makes a round trip to any listener.
	Conn = wire.Conn
	// A Store holds a controller's Raft log.
	Store = store.Store
	// A MemStore is a Store in memory, for simulations. Like a disk, it can be passed to the next node
	// after one has stopped.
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

// ErrSecondCluster stops a node that has founded a new cluster while another cluster still lists it as a
// voter.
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
	// ClusterID is the cluster id in the data directory, or "" if the directory is new.
	ClusterID string
	// DirectoryID is the directory.id of the metadata directory, by which Kafka's tools name a voter.
	DirectoryID [16]byte
	// HasData says that the node holds partition logs. Such a node never founds a cluster.
	HasData bool
	// IgnoresCase says that file names in the node's data directories are case-insensitive.
	IgnoresCase bool
	// SnapshotEvery is the number of entries between snapshots. Zero chooses the default.
	SnapshotEvery uint64
	// FoundingLevel is the highest format level at which this node founds a cluster. Zero chooses
	// the highest that it supports.
	FoundingLevel format.Level
	// Random generates the ids of topics, of this process and of a new cluster. Nil uses the operating
	// system's generator. No two processes may get the same stream, even if one runs after the other.
	Random *random.Source

	// Tests set these to act as another release, or to reach the size limit sooner.
	levels           metadata.Levels
	maxMetadataBytes int
}

// A Node is one process's part in the cluster's metadata. It follows the metadata log, publishes images,
// and forwards requests to the active controller. While it leads the quorum, it is the active controller
// itself.
//
// Call [Start], pass calls from other nodes to [Node.Serve], and read images with [Node.Await]. If
// [Node.Failed] is closed, the process must stop serving. Call [Node.Close] at the end. A Node is safe
// for concurrent use.
type Node struct {
	opts     Options
	cfg      *config.Config
	log      *slog.Logger
	pool     *wire.Pool
	mux      wire.Mux
	quorum   *quorum.Quorum
	machine  *stateMachine
	topicIDs *random.Source

	ctx     context.Context // ends on Close or on a failure; its cause says which
	stop    context.CancelCauseFunc
	workers sync.WaitGroup // started through spawn
	spawnMu sync.Mutex     // orders spawn and Close
	failed  chan struct{}
	failure sync.Once

	active           watched[*activeController] // nil unless this node is the active controller
	uncleanElections atomic.Uint64              // counts the unclean elections that this process has made
	registeredAt     atomic.Uint64              // the index in the reply to this controller's registration
	commitLatency    atomic.Int64               // nanoseconds; only the active controller writes it
}

// Start starts a node and returns at once. The node joins the quorum, or founds it, in the background.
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
		machine: newStateMachine(opts.levels), failed: make(chan struct{}),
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
		n.spawn(n.runActiveTerms)
		n.spawn(n.registerController)
	}
	return n, nil
}

// spawn runs f on a goroutine that Close waits for, unless the node has stopped.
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

// Close stops the node without telling the other nodes. A controlled shutdown first calls [Client.Leave]
// and [Node.TransferLeadership].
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

// untilStopped returns a child of ctx that also ends when the node stops. Its cause is then the reason
// for the stop.
func (n *Node) untilStopped(ctx context.Context) (context.Context, context.CancelFunc) {
	return mergeContexts(ctx, n.ctx)
}

// Serve answers a call from another node. It may block for a while, because heartbeats and fetches are
// long polls.
//
// The context connection must end when the network connection closes, and no sooner: that is how the
// controller notices a dead broker. After an error, the caller should close the connection.
func (n *Node) Serve(connection context.Context, request []byte) ([]byte, error) {
	ctx, cancel := n.untilStopped(context.WithValue(connection, connectionKey{}, connection))
	defer cancel()
	reply, err := n.mux.Serve(ctx, request)
	if ctx.Err() != nil || n.ctx.Err() != nil {
		// Do not send the reply. It may be a refusal that the stop caused, and the caller would take that
		// as final.
		return nil, ErrClosed
	}
	return reply, err
}

type connectionKey struct{}

// connectionOf returns the context of the connection that a call came over, which outlasts the call. For
// a call from this process, it returns a context that never ends.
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
	ctx, cancel := n.untilStopped(ctx)
	defer cancel()
	return n.machine.image.await(ctx, func(m *metadata.Image) bool { return m.Index() >= index })
}

func (n *Node) image() *metadata.Image {
	image, _ := n.machine.image.get()
	return image
}
