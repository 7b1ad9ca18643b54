// Package drive runs programs and clients against a cluster of the harness, and fails the test
// when they fail.
package drive

import (
	"cmp"
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
	"github.com/ottla-dev/ottla/internal/testkit"
)

// Patience bounds every wait. It is far more than any needs, so that a slow machine passes.
const Patience = 3 * time.Minute

// Eventually polls until check succeeds, and fails with its last error after [Patience].
func Eventually(t testing.TB, check func(context.Context) error) {
	t.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(50 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		err := check(ctx)
		cancel()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", Patience, err)
		}
	}
}

// Must fails the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// FreeAddr returns a loopback address that is reserved until the test ends.
func FreeAddr(t testing.TB) string {
	t.Helper()
	port, err := harness.ReservePort()
	Must(t, err)
	t.Cleanup(port.Release)
	return port.Addr()
}

// Pinned prepares a run of a tool that compat-tests/pinned/run installs.
func Pinned(tool string, args ...string) *exec.Cmd {
	root, err := harness.RepositoryRoot()
	script := filepath.Join(root, "compat-tests", "pinned", "run")
	cmd := exec.Command(script, append([]string{tool}, args...)...)
	cmd.Err = cmp.Or(err, harness.Install(script, "--install", tool))
	return cmd
}

// Run runs cmd to a successful end and returns its standard output.
func Run(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	return Start(t, cmd).Wait()
}

// A Program is a running command whose output is kept. It is killed when the test ends.
type Program struct {
	t              testing.TB
	name           string
	process        *harness.Process
	stdout, stderr testkit.LogBuffer
}

// Start starts cmd. If the test fails while it runs, the end of its standard error is shown.
func Start(t testing.TB, cmd *exec.Cmd) *Program {
	t.Helper()
	p := &Program{t: t, name: strings.Join(cmd.Args, " ")}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	cmd.Stderr = &p.stderr
	cmd.WaitDelay = 5 * time.Second // a killed script may leave a child that holds the pipes
	var err error
	p.process, err = harness.Spawn(cmd)
	if err != nil {
		t.Fatalf("%s: %v", p.name, err)
	}
	t.Cleanup(func() {
		suspect := p.running() || p.process.Wait() != nil
		p.Kill()
		if suspect && t.Failed() {
			t.Logf("%s ends with:\n%s", p.name, Tail(p.Stderr()))
		}
	})
	return p
}

// PID returns the process id.
func (p *Program) PID() int { return p.process.PID() }

// Stdout returns what the program has printed so far.
func (p *Program) Stdout() string { return p.stdout.String() }

// Stderr returns what the program has logged so far.
func (p *Program) Stderr() string { return p.stderr.String() }

func (p *Program) running() bool {
	select {
	case <-p.process.Done():
		return false
	default:
		return true
	}
}

// MustBeRunning fails the test if the program has ended.
func (p *Program) MustBeRunning() {
	p.t.Helper()
	if !p.running() {
		p.t.Fatalf("%s ended early (%v):\n%s", p.name, p.process.Wait(), Tail(p.Stderr()))
	}
}

// Wait waits for a successful end and returns the standard output.
func (p *Program) Wait() string {
	p.t.Helper()
	p.awaitEnd()
	if err := p.process.Wait(); err != nil {
		p.t.Fatalf("%s: %v\n%s%s", p.name, err, Tail(p.Stdout()), Tail(p.Stderr()))
	}
	return p.Stdout()
}

// Signal sends a signal.
func (p *Program) Signal(signal syscall.Signal) {
	p.t.Helper()
	Must(p.t, p.process.Signal(signal))
}

// Stop sends SIGTERM and waits for the end, whatever the exit status.
func (p *Program) Stop() {
	p.t.Helper()
	p.MustBeRunning()
	Must(p.t, p.process.Signal(syscall.SIGTERM))
	p.awaitEnd()
}

// Kill sends SIGKILL and waits for the end.
func (p *Program) Kill() {
	p.t.Helper()
	Must(p.t, p.process.Kill())
}

func (p *Program) awaitEnd() {
	p.t.Helper()
	select {
	case <-p.process.Done():
	case <-time.After(Patience):
		p.t.Fatalf("%s has not ended after %v", p.name, Patience)
	}
}

// Tail returns the last lines of a log.
func Tail(log string) string {
	lines := strings.SplitAfter(log, "\n")
	return strings.Join(lines[max(0, len(lines)-40):], "")
}
