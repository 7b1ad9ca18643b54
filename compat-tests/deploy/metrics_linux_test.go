package deploy_test

import (
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/compat-tests/internal/credentials"
	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
)

// The addresses of a node and of another host. They exist only in a test's own network namespace.
const nodeHost, otherHost = "192.0.2.1", "192.0.2.9"

// inNamespace has cmd run after setUp, in new namespaces of the kind that the flag of unshare names.
func inNamespace(t *testing.T, kind, setUp string, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	if output, err := exec.Command("unshare", "--map-root-user", kind, "true").CombinedOutput(); err != nil {
		t.Skipf("this machine allows no namespaces: %v: %s", err, output)
	}
	wrapped := exec.Command("unshare", slices.Concat(
		[]string{"--map-root-user", kind, "bash", "-e", "-c", setUp + `; exec "$@"`, "bash"}, cmd.Args)...)
	wrapped.Dir, wrapped.Env = cmd.Dir, cmd.Env
	return wrapped
}

// An island is a node in a network of its own, with the default ports.
type island struct {
	t    *testing.T
	node *drive.Program
}

func startIsland(t *testing.T, cmd *exec.Cmd) island {
	setUp := "ip link set lo up; ip address add " + nodeHost + " dev lo; ip address add " + otherHost + " dev lo"
	node := drive.Start(t, inNamespace(t, "--net", setUp, cmd))
	awaitOutput(t, node, "Ottla is ready")
	return island{t, node}
}

func (i island) run(cmd *exec.Cmd) string {
	entered := exec.Command("nsenter", slices.Concat(
		[]string{"--target", strconv.Itoa(i.node.PID()), "--user", "--net", "--preserve-credentials"}, cmd.Args)...)
	entered.Env = cmd.Env
	return drive.Run(i.t, entered)
}

// get returns a page, and after it the status.
func (i island) get(from, url string) string {
	return i.run(exec.Command("curl", "--silent", "--noproxy", "*", "--interface", from, "--write-out", "status %{http_code}", url))
}

func (i island) wantOnlyHealthChecksForOthers() {
	for _, path := range []string{"/metrics", "/metrics/cluster"} {
		if page := i.get(otherHost, nodeHost+":9644"+path); strings.Contains(page, "payroll") {
			i.t.Errorf("%s names a topic to another host", path)
		} else {
			wantAll(i.t, page, "status 403", "ottla.metrics.listen")
		}
		wantAll(i.t, i.get("127.0.0.1", "127.0.0.1:9644"+path), "payroll")
	}
	for _, path := range []string{"/healthz", "/readyz"} {
		wantAll(i.t, i.get(otherHost, nodeHost+":9644"+path), "status 200")
	}
}

var (
	withNothing = []string{"KAFKA_LISTENERS=PLAINTEXT://:9092"}
	withLogins  = []string{"KAFKA_LISTENERS=SASL_PLAINTEXT://:9092", "KAFKA_SASL_ENABLED_MECHANISMS=PLAIN",
		"KAFKA_SASL_JAAS_CONFIG=" + credentials.Package + "plain.PlainLoginModule required user_alice=secret;"}
	withACLs = []string{"KAFKA_LISTENERS=PLAINTEXT://:9092",
		"KAFKA_AUTHORIZER_CLASS_NAME=org.apache.kafka.metadata.authorizer.StandardAuthorizer"}
)

const createPayroll = "KAFKA_CREATE_TOPICS=payroll:1:1"

func TestOtherHostsGetMetricsOnlyFromAnOpenNodeOrByChoice(t *testing.T) {
	start := func(t *testing.T, variables []string, args ...string) island {
		return startIsland(t, command(t.TempDir(), append(variables, createPayroll), ottlaBinary(t), args...))
	}
	t.Run("logins", func(t *testing.T) { start(t, withLogins).wantOnlyHealthChecksForOthers() })
	t.Run("ACLs", func(t *testing.T) { start(t, withACLs).wantOnlyHealthChecksForOthers() })
	t.Run("neither", func(t *testing.T) {
		wantAll(t, start(t, withNothing).get(otherHost, nodeHost+":9644/metrics"), "payroll")
	})
	t.Run("chosen", func(t *testing.T) {
		wantAll(t, start(t, withLogins, "--metrics-listen", ":9644").get(otherHost, nodeHost+":9644/metrics"), "payroll")
	})
}

func TestTheImagesMetricsAddressIsNotTheOperatorsChoice(t *testing.T) {
	prepare := func(t *testing.T, variables ...string) *container {
		c := newContainer(t, ottlaBinary(t))
		c.variables = slices.Concat([]string{find(t, "Dockerfile", `^ENV (.+)$`), createPayroll}, withLogins, variables)
		return c
	}
	wantOpenOn := func(t *testing.T, c *container, port string) {
		i := startIsland(t, c.cmd())
		wantAll(t, i.get(otherHost, nodeHost+port+"/metrics"), "payroll")
		i.run(c.healthCheck())
	}
	t.Run("as built", func(t *testing.T) {
		c := prepare(t)
		i := startIsland(t, c.cmd())
		i.wantOnlyHealthChecksForOthers()
		i.run(c.healthCheck())
	})
	t.Run("chosen in a variable", func(t *testing.T) {
		wantOpenOn(t, prepare(t, "KAFKA_OTTLA_METRICS_LISTEN=:9644"), ":9644")
	})
	t.Run("chosen in the file", func(t *testing.T) {
		c := prepare(t)
		write(t, c.root+"/mnt/shared/config/server.properties", "ottla.metrics.listen = :9700 # for Prometheus\r\n")
		wantOpenOn(t, c, ":9700")
	})
}
