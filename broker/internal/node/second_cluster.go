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

// secondClusterFile marks the metadata directory of a cluster that was created by mistake, by a node that
// another cluster still has as a voter. The node stops when it finds that out. Without the file, a
// supervisor would restart it, and it would serve clients until it found out again.
const secondClusterFile = "ottla.second-cluster"

// existingClusterWait is longer than the time between a cluster's calls to each of its voters. That is 100
// ms, or 500 ms while the cluster has no leader.
const existingClusterWait = 750 * time.Millisecond

// awaitExistingCluster delays the start of a node that has just created a cluster by itself. If an existing
// cluster has the node as a voter, it calls within that time, and the start fails before any client is
// served. A node that other machines cannot reach does not wait.
func (n *Node) awaitExistingCluster(ctx context.Context) error {
	own := n.controllerListeners()
	isNew, alone := n.dirs.ClusterID() == "", len(n.controller.Status().Voters) == 1
	if !isNew || !alone || len(own) == 0 || auth.IsLoopback(own[0].AdvertisedHost) {
		return nil
	}
	select {
	case <-time.After(existingClusterWait):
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

// controllerFailure returns why the controller failed. If the reason is that it has created a second
// cluster, it also writes secondClusterFile.
func (n *Node) controllerFailure() error {
	cause := n.controller.Err()
	if errors.Is(cause, controller.ErrSecondCluster) {
		return n.markSecondCluster(cause)
	}
	return cause
}

// markSecondCluster writes secondClusterFile, and returns cause with advice for the operator.
func (n *Node) markSecondCluster(cause error) error {
	err := vfs.Replace(n.FS, n.secondClusterPath(), []byte(cause.Error()+"\n"))
	return errors.Join(fmt.Errorf("%w. %s", cause, n.secondClusterAdvice()), err)
}
