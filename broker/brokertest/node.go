package brokertest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"

	"github.com/ottla-dev/ottla/broker/internal/node"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/vfs"
)

// A Node is one broker of a [Cluster]. It keeps its address and its data until the test ends.
type Node struct {
	cluster                      *Cluster
	id                           int32
	dir                          string
	client, internal, controller port
	cable                        cable
	options                      node.Options
	run                          *run // nil while the node is stopped
}

// A run is a node from one start to the next stop.
type run struct {
	abandon context.CancelFunc
	started chan struct{} // closed once node or err is set
	node    *node.Node
	err     error
}

func (r *run) hasStarted() bool {
	select {
	case <-r.started:
		return true
	default:
		return false
	}
}

func newNode(c *Cluster, id int32, parent string, logger *slog.Logger) *Node {
	n := &Node{cluster: c, id: id, dir: filepath.Join(parent, fmt.Sprint("node-", id))}
	store := controller.NewMemStore()
	n.options = node.Options{
		Logger:    logger.With("self", id),
		FS:        unsyncedFS{vfs.OS()},
		Network:   &n.cable,
		OpenStore: func(string) (controller.Store, error) { return store, nil },
	}
	return n
}

func (n *Node) votes() bool { return n.id <= maxVoters }

func (n *Node) reservePorts() error {
	return errors.Join(n.client.reserve(), n.internal.reserve(), n.controller.reserve())
}

func (n *Node) releasePorts() {
	n.client.release()
	n.internal.release()
	n.controller.release()
}

func (n *Node) configure(settings map[string]string) (warnings []string, err error) {
	n.options.Config, warnings, err = config.New(settings)
	return warnings, err
}

// ID returns the node's node.id.
func (n *Node) ID() int32 { return n.id }

// Addr returns the host:port at which clients reach the node.
func (n *Node) Addr() string { return n.client.address }

// Stop shuts the node down cleanly, as SIGTERM would: it first hands its partitions to other leaders. A
// node that is cut off cannot do that, and stops as with [Node.Kill].
func (n *Node) Stop() {
	n.cluster.t.Helper()
	how := stopCleanly
	if n.cable.isCut() {
		how = stopAsCrash
	}
	n.cluster.check(fmt.Sprintf("stop node %d", n.id), n.halt(how))
}

// Kill stops the node as a crash of its process would. The others have to find out for themselves.
func (n *Node) Kill() {
	n.cluster.t.Helper()
	n.cluster.check(fmt.Sprintf("kill node %d", n.id), n.halt(stopAsCrash))
}

// Restart starts the node again, after stopping it if it runs. It returns once the node serves and its
// replicas are back in sync. If the node is cut off, or a majority of the controllers is down, it does not
// wait for that. The later Restart or Reconnect that lets the node serve waits instead.
func (n *Node) Restart() {
	n.cluster.t.Helper()
	n.Stop()
	n.launch()
	n.cluster.awaitInSync()
}

// Isolate cuts the node off from clients and from the other nodes, as a pulled cable would. It
// keeps running, and its connections stay open and fall silent.
func (n *Node) Isolate() { n.cable.cut() }

// Reconnect undoes [Node.Isolate], and waits as [Node.Restart] does. What was sent meanwhile on
// connections that are still open arrives now.
func (n *Node) Reconnect() {
	n.cluster.t.Helper()
	n.cable.reconnect()
	n.cluster.awaitInSync()
}

// launch starts the node in the background, because it cannot finish without a quorum.
func (n *Node) launch() {
	ctx, cancel := context.WithCancel(context.Background())
	r := &run{abandon: cancel, started: make(chan struct{})}
	n.run = r
	go func() {
		defer close(r.started)
		r.node, r.err = node.Start(ctx, n.options)
	}()
}

type stopMode uint8

const (
	stopCleanly stopMode = iota
	stopAsCrash
)

// halt stops the node if it runs, and returns why it failed, if it did.
func (n *Node) halt(how stopMode) error {
	r := n.run
	if r == nil {
		return nil
	}
	n.run = nil
	r.abandon()
	<-r.started
	if errors.Is(r.err, context.Canceled) {
		return nil
	} else if r.err != nil {
		return r.err
	}
	if how == stopAsCrash {
		r.node.Abort()
	}
	return r.node.Close()
}

// unsyncedFS skips every sync, since syncs protect only against a power cut.
type unsyncedFS struct{ vfs.FS }

func (unsyncedFS) SyncDir(string) error { return nil }

func (unsyncedFS) OpenVolume(string) (vfs.Volume, error) { return nil, errors.ErrUnsupported }

func (f unsyncedFS) OpenFile(name string, flag int) (vfs.File, error) {
	file, err := f.FS.OpenFile(name, flag)
	if err != nil {
		return nil, err
	}
	return unsyncedFile{file}, nil
}

type unsyncedFile struct{ vfs.File }

func (unsyncedFile) Sync() error { return nil }
