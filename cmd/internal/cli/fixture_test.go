package cli_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/ottla-dev/ottla/broker/brokertest"
	"github.com/ottla-dev/ottla/cmd/internal/cli"
	"github.com/ottla-dev/ottla/internal/testkit"
)

// testTimeout only turns a hang into a failure.
const testTimeout = time.Minute

func TestMain(m *testing.M) {
	// The developer's own cluster and credentials must not reach the tests.
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "OTTLA_") {
			os.Unsetenv(name)
		}
	}
	goleak.VerifyTestMain(m)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func within(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for", what)
		}
	}
}

func fileWith(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// A shell runs commands against one cluster.
type shell struct {
	t     *testing.T
	flags []string
	input string
}

func shellFor(t *testing.T, address string) shell {
	return shell{t: t, flags: []string{"-b", address, "--timeout", testTimeout.String()}}
}

func start(t *testing.T, options ...brokertest.Option) (shell, *brokertest.Cluster) {
	t.Parallel()
	cluster := brokertest.Start(t, options...)
	return shellFor(t, cluster.Addr()), cluster
}

func (s shell) with(flags ...string) shell {
	s.flags = slices.Concat(s.flags, flags)
	return s
}

func (s shell) fed(input string) shell {
	s.input = input
	return s
}

func newRoot() *cobra.Command {
	root := &cobra.Command{Use: "ottla", SilenceErrors: true, SilenceUsage: true}
	root.AddCommand(append(cli.ClientCommands(), cli.NewVersionCommand())...)
	return root
}

// execute does what the main function does, and returns the exit code.
func execute(ctx context.Context, args []string, in io.Reader, out, errOut io.Writer) int {
	root := newRoot()
	root.SetArgs(args)
	root.SetIn(in)
	root.SetOut(out)
	root.SetErr(errOut)
	err := root.ExecuteContext(ctx)
	if err != nil {
		fmt.Fprintln(errOut, "ottla:", cli.OneLine(err.Error()))
	}
	return cli.ExitCode(err)
}

// args splits a line at its spaces. Arguments that have spaces, or are empty, follow it.
func (s shell) args(line string, more ...string) []string {
	return slices.Concat(strings.Fields(line), more, s.flags)
}

type result struct {
	t              *testing.T
	line           string
	code           int
	stdout, stderr string
}

func (s shell) run(line string, more ...string) result {
	var out, errOut bytes.Buffer
	code := execute(within(s.t), s.args(line, more...), strings.NewReader(s.input), &out, &errOut)
	return result{s.t, line, code, out.String(), errOut.String()}
}

func (s shell) ok(line string, more ...string) result {
	s.t.Helper()
	return s.run(line, more...).exits(0)
}

func (r result) exits(code int, inError ...string) result {
	r.t.Helper()
	if r.code != code {
		r.t.Fatalf("ottla %s: exit code %d, want %d\n%s%s", r.line, r.code, code, r.stdout, r.stderr)
	}
	for _, want := range inError {
		if !strings.Contains(r.stderr, want) {
			r.t.Errorf("ottla %s: want %q in the error\n%s", r.line, want, r.stderr)
		}
	}
	return r
}

func (r result) prints(want string) {
	r.t.Helper()
	if r.stdout != want {
		r.t.Errorf("ottla %s: printed\n%s\nwant\n%s", r.line, r.stdout, want)
	}
}

// shows looks for texts, in which one space stands for any run of them.
func (r result) shows(texts ...string) result {
	r.t.Helper()
	for _, want := range texts {
		if !r.has(want) {
			r.t.Errorf("ottla %s: want %q in\n%s", r.line, want, r.stdout)
		}
	}
	return r
}

func (r result) lacks(text string) {
	r.t.Helper()
	if r.has(text) {
		r.t.Errorf("ottla %s: do not want %q in\n%s", r.line, text, r.stdout)
	}
}

func (r result) has(text string) bool {
	return strings.Contains(strings.Join(strings.Fields(r.stdout), " "), text)
}

// json compares the output with JSON that may be spaced in any way.
func (r result) json(want string) {
	r.t.Helper()
	var got, wanted bytes.Buffer
	check(r.t, json.Compact(&wanted, []byte(want)))
	if err := json.Compact(&got, []byte(r.stdout)); err != nil || got.String() != wanted.String() {
		r.t.Errorf("ottla %s: printed\n%s\nwant\n%s", r.line, &got, &wanted)
	}
}

// A job is a command that runs in the background.
type job struct {
	t         *testing.T
	interrupt context.CancelFunc
	ended     chan struct{}
	code      int

	testkit.LogBuffer // both of its outputs
}

func (s shell) background(line string) *job {
	ctx, cancel := context.WithCancel(within(s.t))
	j := &job{t: s.t, interrupt: cancel, ended: make(chan struct{})}
	go func() {
		defer close(j.ended)
		j.code = execute(ctx, s.args(line), strings.NewReader(s.input), j, j)
	}()
	s.t.Cleanup(func() {
		cancel()
		<-j.ended
	})
	return j
}

func (j *job) await(text string) {
	j.t.Helper()
	eventually(j.t, text, func() bool { return strings.Contains(j.String(), text) })
}

func (j *job) exits(code int) {
	j.t.Helper()
	<-j.ended
	if j.code != code {
		j.t.Fatalf("exit code %d, want %d\n%s", j.code, code, j)
	}
}

func connect(t *testing.T, cluster *brokertest.Cluster, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(cluster.Addrs()...))...)
	check(t, err)
	t.Cleanup(client.CloseAllowingRebalance)
	return client
}
