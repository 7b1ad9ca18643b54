// Package upgrade runs this version beside the first release, which it builds from the repository's
// history. It does not run on Kafka.
package upgrade

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// A release is a build of Ottla.
type release struct{ name, binary string }

// A fixture is a cluster whose nodes can each run either release. The test acts as a super user on
// the usual listener, and users log in on another.
type fixture struct {
	*harness.Cluster
	t              *testing.T
	own            *drive.Client
	first, current release
	logins         []string // the addresses at which users log in
}

// prepare starts no node.
func prepare(t *testing.T, options harness.Options) *fixture {
	t.Helper()
	first, err := harness.FirstReleaseBinary()
	drive.Must(t, err)
	current, err := harness.OttlaBinary()
	drive.Must(t, err)
	options.Product, options.Settings = harness.Ottla, map[string]string{
		"authorizer.class.name":  "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":            "User:ANONYMOUS",
		"log.cleaner.backoff.ms": "100",
	}
	cluster, err := harness.Prepare(options)
	drive.Must(t, err)
	harness.CloseAfter(t, cluster)
	f := &fixture{
		Cluster: cluster, t: t, own: drive.Connect(t, cluster),
		first: release{"the first release", first}, current: release{"this version", current},
	}
	for _, n := range cluster.Nodes()[:len(cluster.Addrs())] {
		login := drive.FreeAddr(t)
		f.logins = append(f.logins, login)
		listeners := fmt.Sprintf("PLAINTEXT://%s,USERS://%s", n.Addr(), login)
		if options.Controllers == 0 {
			listeners += ",CONTROLLER://" + n.ControllerAddr()
		}
		n.Configure(map[string]string{
			"listeners":                      listeners,
			"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,USERS:SASL_PLAINTEXT",
			"sasl.enabled.mechanisms":        "SCRAM-SHA-256",
		})
	}
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	drive.Must(f.t, err)
}

func (f *fixture) startAll(r release) {
	f.t.Helper()
	for _, n := range f.Nodes() {
		n.UseBinary(r.binary)
	}
	f.must(f.StartAll())
}

// restart stops a node cleanly, and starts it on a release.
func (f *fixture) restart(n *harness.Node, r release) {
	f.t.Helper()
	f.t.Logf("node %d restarts on %s", n.ID(), r.name)
	n.UseBinary(r.binary)
	f.must(n.Restart())
}

// wantCLI runs this version's command line, and checks its exit code and what it prints.
func (f *fixture) wantCLI(line string, code int, texts ...string) {
	f.t.Helper()
	args := append(strings.Fields(line), "-b", f.Bootstrap(), "--timeout", drive.Patience.String())
	cmd := exec.CommandContext(f.t.Context(), f.current.binary, args...)
	output, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		f.must(err)
	}
	if got := cmd.ProcessState.ExitCode(); got != code {
		f.t.Fatalf("ottla %s: exit code %d, want %d\n%s", line, got, code, output)
	}
	for _, text := range texts {
		if !strings.Contains(strings.Join(strings.Fields(string(output)), " "), text) {
			f.t.Fatalf("ottla %s: want %q in\n%s", line, text, output)
		}
	}
}

func (f *fixture) wantLevel(level int) {
	f.t.Helper()
	f.wantCLI("cluster status", 0, fmt.Sprintf("Format level: %d ", level))
}
