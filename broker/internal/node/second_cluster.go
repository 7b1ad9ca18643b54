package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/auth"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/vfs"
)

// secondClusterFile marks the metadata directory of a cluster that was founded by mistake. Without it,
// a supervisor would restart the node, and it would serve clients until it is found out again.
const secondClusterFile = "ottla.second-cluster"

// objectionTime is longer than a cluster leaves a voter uncalled: 100 ms, or 500 ms while it has no leader.
const objectionTime = 750 * time.Millisecond

// awaitObjection keeps clients from a cluster that this node has just founded by itself, until one that
// has the node as a voter would have called. A node that other machines cannot call does not wait.
func (n *Node) awaitObjection(ctx context.Context) error {
	own := n.listenersOf(true)
	isNew, alone := n.dirs.ClusterID() == "", len(n.controller.Status().Voters) == 1
	if !isNew || !alone || len(own) == 0 || auth.IsLoopback(own[0].AdvertisedHost) {
		return nil
	}
	select {
	case <-time.After(objectionTime):
		return nil
	case <-n.controller.Failed():
		return n.controller.Err()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (n *Node) secondClusterPath() string {
	return filepath.Join(n.Config.MetadataDir, secondClusterFile)
}

func (n *Node) secondClusterAdvice() string {
	return fmt.Sprintf("Mount its volume; or list every voter in controller.quorum.voters, and start it with empty "+
		"directories. If the new cluster is the one that you want, stop the old one's nodes and delete %q",
		n.secondClusterPath())
}

// refuseSecondCluster keeps a node from starting on a cluster that markSecondCluster has marked.
func (n *Node) refuseSecondCluster() error {
	_, err := n.FS.Stat(n.secondClusterPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return fmt.Errorf("%w while another had it as a voter. %s", controller.ErrSecondCluster, n.secondClusterAdvice())
}

// controllerFailure returns why the controller failed. If it has founded a second cluster, that is marked.
func (n *Node) controllerFailure() error {
	cause := n.controller.Err()
	if errors.Is(cause, controller.ErrSecondCluster) {
		return n.markSecondCluster(cause)
	}
	return cause
}

// markSecondCluster returns cause with advice.
func (n *Node) markSecondCluster(cause error) error {
	err := vfs.Replace(n.FS, n.secondClusterPath(), []byte(cause.Error()+"\n"))
	return errors.Join(fmt.Errorf("%w. %s", cause, n.secondClusterAdvice()), err)
}
