package upgrade

import (
	"io/fs"
	"maps"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// files returns what a node's partitions hold. It leaves out the quorum's store, in which a voter
// may note a term or further entries before it meets the one that stops it.
func (f *fixture) files(n *harness.Node) map[string]string {
	f.t.Helper()
	dir, contents := os.DirFS(n.DataDir()), map[string]string{}
	f.must(fs.WalkDir(dir, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || path == "quorum/raft.db" {
			return err
		}
		content, err := fs.ReadFile(dir, path)
		contents[path] = string(content)
		return err
	}))
	return contents
}

// wantRefusal starts the first release on a stopped node. It must end by itself and say why.
func (f *fixture) wantRefusal(n *harness.Node) {
	f.t.Helper()
	logged := len(n.Log())
	n.UseBinary(f.first.binary)
	err := n.Start()
	lines := strings.Split(strings.TrimSpace(n.Log()[logged:]), "\n")
	last := lines[len(lines)-1]
	// The words depend on whether it first meets its own files, an entry or the controller.
	advice := regexp.MustCompile("upgrade|newer release|run a release of Ottla that supports it")
	if err == nil || !advice.MatchString(last) {
		f.t.Fatalf("the first release on node %d: %v", n.ID(), err)
	}
	f.t.Logf("node %d: %s", n.ID(), last)
}

// wantHarmlessRefusal also requires the node's files to be left as they were.
func (f *fixture) wantHarmlessRefusal(n *harness.Node) {
	f.t.Helper()
	before := f.files(n)
	f.wantRefusal(n)
	after := f.files(n)
	maps.DeleteFunc(before, func(path, content string) bool {
		now, kept := after[path]
		return kept && now == content
	})
	for path := range before {
		f.t.Errorf("the first release changed %s on node %d", path, n.ID())
	}
}

func TestTheFirstReleaseRefusesANewCluster(t *testing.T) {
	for name, options := range map[string]harness.Options{
		"one node":                  {},
		"a broker and a controller": {Controllers: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := prepare(t, options)
			f.startAll(f.current)
			f.wantLevel(2)
			f.own.CreateTopic(orders, partitions, nil)
			writer := f.own.StartWriter(orders, 0, time.Millisecond)
			writer.AwaitProgress()
			writer.Finish()
			for _, n := range f.Nodes() {
				f.must(n.Stop())
				f.wantHarmlessRefusal(n)
				f.startAll(f.current)
			}
			f.own.CheckWritten(writer)
		})
	}
}

// Node 3 is stopped while the level rises, so nothing on its disk tells of that. Node 2 is killed
// afterwards.
func TestTheFirstReleaseRefusesAClusterWhoseLevelWasRaised(t *testing.T) {
	t.Parallel()
	f := prepare(t, harness.Options{Nodes: 3})
	f.startAll(f.first)
	l := f.startLoad()
	for _, n := range f.Nodes() {
		f.restart(n, f.current)
		f.own.AwaitInSync()
	}
	f.must(f.Node(3).Stop())
	f.wantCLI("cluster upgrade", 0, "Raised")
	f.wantRefusal(f.Node(3))
	f.startAll(f.current)
	f.own.AwaitInSync()
	l.awaitProgress()

	f.must(f.Node(2).Kill())
	f.wantRefusal(f.Node(2))
	f.startAll(f.current)
	f.own.AwaitInSync()
	l.finish()
	l.check()
}

func TestAClusterThatIsBootstrappedWithTheFirstReleaseAmongItsVotersStaysAtLevel1(t *testing.T) {
	t.Parallel()
	f := prepare(t, harness.Options{Nodes: 3})
	f.Node(3).UseBinary(f.first.binary)
	f.must(f.StartAll())
	f.wantLevel(1)
	f.addUser("alice")
	f.checkUsers("alice")
	f.wantCLI("cluster upgrade --dry-run -o json", 1, `"status": "refused"`,
		`"Broker 3 only supports versions 1-1"`, `"Controller 3 only supports versions 1-1"`)
}
