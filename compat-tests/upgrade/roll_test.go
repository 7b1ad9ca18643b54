package upgrade

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// A roller restarts a loaded cluster node by node, as docs/guides/upgrades.md tells an operator to.
type roller struct {
	*load
	users    []string
	archives []*archive
}

// checkAfterRestart follows each restart. It adds a user, so that every mix of releases writes metadata.
func (r *roller) checkAfterRestart() {
	r.t.Helper()
	r.own.AwaitInSync()
	r.awaitProgress()
	user := fmt.Sprint("user-", len(r.users))
	r.addUser(user)
	r.users = append(r.users, user)
	r.checkUsers(r.users...)
}

func (r *roller) roll(to release, nodes ...*harness.Node) {
	r.t.Helper()
	for _, n := range nodes {
		r.restart(n, to)
		r.checkAfterRestart()
	}
}

// rollDuringRepair begins with a node that is copying a damaged replica afresh. The release that it
// restarts on must take up that copy and finish it.
func (r *roller) rollDuringRepair(to release) {
	r.t.Helper()
	a := r.newArchive(fmt.Sprint("archive-", len(r.archives)))
	r.archives = append(r.archives, a)
	a.beginRepair()
	r.restart(a.node, to)
	a.awaitPartialCopy()
	r.awaitProgress()
	a.finishRepair()
	r.checkAfterRestart()
	r.roll(to, slices.DeleteFunc(r.Nodes(), func(n *harness.Node) bool { return n == a.node })...)
}

func TestRollingForwardBackAndForwardAgainLosesNothing(t *testing.T) {
	f := prepare(t, harness.Options{Nodes: 3})
	f.startAll(f.first)
	r := &roller{load: f.startLoad()}
	r.checkAfterRestart()

	r.roll(f.current, f.Node(1), f.Node(2))
	f.wantCLI("cluster upgrade", 1, "is at format level 1", "Broker 3 only supports versions 1-1")
	r.roll(f.current, f.Node(3))
	f.wantCLI("cluster upgrade --dry-run", 0, "Would raise the format level from 1 to 2")
	f.wantLevel(1)

	r.rollDuringRepair(f.first)
	r.rollDuringRepair(f.current)

	f.wantCLI("cluster upgrade", 0, "Raised the format level from 1 to 2")
	f.wantLevel(2)
	r.checkAfterRestart()
	r.roll(f.current, f.Nodes()...)
	r.finish()
	r.check()

	// After this, nothing can come from the memory of a node that stayed up.
	f.must(f.KillAll())
	f.startAll(f.current)
	f.own.AwaitInSync()
	f.wantLevel(2)
	r.check()
	f.checkUsers(r.users...)
	for _, a := range r.archives {
		a.check()
	}
}
