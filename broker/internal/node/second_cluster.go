package node

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/vfs"
)

// secondClusterFile marks the metadata directory of a cluster that was founded by mistake. Without it,
// a supervisor would restart the node, and it would serve clients until it is found out again.
const secondClusterFile = "ottla.second-cluster"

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

// markSecondCluster returns why the controller failed, if it did, with advice if it founded a second cluster.
func (n *Node) markSecondCluster() error {
	cause := n.controller.Err()
	if !errors.Is(cause, controller.ErrSecondCluster) {
		return cause
	}
	err := vfs.Replace(n.FS, n.secondClusterPath(), []byte(cause.Error()+"\n"))
	return errors.Join(fmt.Errorf("%w. %s", cause, n.secondClusterAdvice()), err)
}
