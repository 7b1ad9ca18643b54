package harness

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// startStopTimeout bounds a start or a stop. It allows for three JVMs on a small, busy machine.
const startStopTimeout = 3 * time.Minute

// A Node is one broker or controller. It keeps its ports, files and log across restarts.
// Its methods are safe for concurrent use, but starts and stops of one node must not overlap.
type Node struct {
	cluster                     *Cluster
	id                          int32
	role                        Role
	dir                         string
	client, controller, metrics Port
	proxyPorts                  *proxyPorts // nil unless the cluster has proxies

	mu       sync.Mutex
	settings map[string]string
	binary   string   // of Ottla, or "" for the one under test
	process  *Process // nil unless the node is meant to be running
	logStart int      // where the output of the latest process begins
}

func newNode(c *Cluster, id int32, role Role) (*Node, error) {
	n := &Node{cluster: c, id: id, role: role, settings: map[string]string{}}
	n.dir = filepath.Join(c.dir, fmt.Sprintf("node-%d", id))
	if err := os.Mkdir(n.dir, 0o755); err != nil {
		return nil, err
	}
	ports := []*Port{&n.client, &n.controller, &n.metrics}
	if c.proxied {
		n.proxyPorts = &proxyPorts{close: func() {}}
		ports = append(ports, &n.proxyPorts.client, &n.proxyPorts.controller)
	}
	for _, port := range ports {
		var err error
		*port, err = ReservePort()
		if err != nil {
			return nil, errors.Join(err, n.close())
		}
	}
	return n, nil
}

// ID returns node.id.
func (n *Node) ID() int32 { return n.id }

// Addr returns the advertised address of the client listener.
func (n *Node) Addr() string {
	if n.proxyPorts != nil {
		return n.proxyPorts.client.Addr()
	}
	return n.client.Addr()
}

// ControllerAddr returns the advertised address of the controller listener.
func (n *Node) ControllerAddr() string {
	if n.proxyPorts != nil {
		return n.proxyPorts.controller.Addr()
	}
	return n.controller.Addr()
}

// MetricsAddr returns the address of /metrics, which only Ottla serves.
func (n *Node) MetricsAddr() string { return n.metrics.Addr() }

// DataDir returns log.dirs.
func (n *Node) DataDir() string { return filepath.Join(n.dir, "data") }

// ConfigFile returns the properties file, which is written at each start.
func (n *Node) ConfigFile() string { return filepath.Join(n.dir, "server.properties") }

func (n *Node) logFile() string { return filepath.Join(n.dir, "output.log") }

// Configure lays settings over the node's, from its next start. An empty value removes a setting.
func (n *Node) Configure(settings map[string]string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	maps.Copy(n.settings, settings)
}

// UseBinary makes the node run another build of Ottla, from its next start.
func (n *Node) UseBinary(path string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.binary = path
}

func (n *Node) ottlaBinary() (string, error) {
	n.mu.Lock()
	binary := n.binary
	n.mu.Unlock()
	if binary == "" {
		return OttlaBinary()
	}
	return binary, nil
}

// PID returns the process id, or 0 if the node is not running.
func (n *Node) PID() int {
	if p := n.current(); p != nil && !p.ended() {
		return p.PID()
	}
	return 0
}

// Running reports whether the node has a process, paused or not.
func (n *Node) Running() bool { return n.PID() != 0 }

func (n *Node) current() *Process {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.process
}

// release returns the node's process, whose end is expected from now on.
func (n *Node) release() *Process {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.process
	n.process = nil
	return p
}

// Start starts the node and waits until it serves.
func (n *Node) Start() error {
	if err := n.Spawn(); err != nil {
		return err
	}
	return n.AwaitReady()
}

// Spawn starts the node and does not wait for it to serve.
func (n *Node) Spawn() error {
	if n.Running() {
		return fmt.Errorf("node %d is already running", n.id)
	}
	if err := os.WriteFile(n.ConfigFile(), []byte(n.properties()), 0o644); err != nil {
		return err
	}
	cmd, err := n.command()
	if err != nil {
		return err
	}
	output, err := os.OpenFile(n.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer output.Close()
	logStart := len(n.Log())
	cmd.Dir, cmd.Stdout, cmd.Stderr = n.dir, output, output
	if n.proxyPorts != nil {
		if err := n.startProxies(); err != nil {
			return fmt.Errorf("start the proxies of node %d: %w", n.id, err)
		}
	}
	p, err := Spawn(cmd)
	if err != nil {
		return fmt.Errorf("start node %d: %w", n.id, err)
	}
	if n.proxyPorts != nil {
		go func(closeProxies func()) { <-p.Done(); closeProxies() }(n.proxyPorts.close)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.process, n.logStart = p, logStart
	return nil
}

func (n *Node) properties() string {
	var listeners []string
	if n.role != Controller {
		listeners = append(listeners, "PLAINTEXT://"+n.client.Addr())
	}
	if n.role != Broker {
		listeners = append(listeners, "CONTROLLER://"+n.controller.Addr())
	}
	settings := map[string]string{
		"node.id":       strconv.Itoa(int(n.id)),
		"process.roles": string(n.role),
		"listeners":     strings.Join(listeners, ","),
		"log.dirs":      n.DataDir(),
	}
	if n.proxyPorts != nil {
		settings["advertised.listeners"] = strings.NewReplacer(
			n.client.Addr(), n.Addr(), n.controller.Addr(), n.ControllerAddr()).Replace(settings["listeners"])
	}
	if n.cluster.product == Ottla {
		settings["ottla.metrics.listen"] = n.MetricsAddr()
	}
	maps.Copy(settings, n.cluster.shared)
	n.mu.Lock()
	maps.Copy(settings, n.settings)
	n.mu.Unlock()

	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if value := settings[name]; value != "" {
			fmt.Fprintf(&text, "%s=%s\n", name, value)
		}
	}
	return text.String()
}

func (n *Node) command() (*exec.Cmd, error) {
	product := n.cluster.product
	if product == Ottla {
		binary, err := n.ottlaBinary()
		if err != nil {
			return nil, err
		}
		cmd := exec.Command(binary, n.ConfigFile())
		// Ottla reads KAFKA_* variables as settings, and the caller's are not meant for it.
		cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
			return strings.HasPrefix(variable, "KAFKA_")
		})
		return cmd, nil
	}
	if _, err := os.Stat(filepath.Join(n.DataDir(), "meta.properties")); err != nil {
		ctx, cancel := context.WithTimeout(context.Background(), startStopTimeout)
		defer cancel()
		var output strings.Builder
		format := KafkaCommand(ctx, product, "format", n.ConfigFile())
		format.Stdout, format.Stderr = &output, &output
		if err := run(format); err != nil {
			return nil, fmt.Errorf("format node %d: %w\n%s", n.id, err, &output)
		}
	}
	return KafkaCommand(context.Background(), product, "start", n.ConfigFile()), nil
}

// Stop sends SIGTERM and waits for the end. It fails unless the node stops cleanly.
func (n *Node) Stop() error {
	p := n.release()
	if p == nil {
		return fmt.Errorf("node %d is not running", n.id)
	}
	if err := p.Signal(syscall.SIGTERM); err != nil {
		return fmt.Errorf("stop node %d: %w\n%s", n.id, err, n.logTail())
	}
	select {
	case <-p.Done():
	case <-time.After(startStopTimeout):
		return errors.Join(fmt.Errorf("node %d ignored SIGTERM\n%s", n.id, n.logTail()), p.Kill())
	}
	err := p.Wait()
	// A JVM that has run its shutdown hooks still exits with 128 plus the signal.
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && n.cluster.product.IsKafka() &&
		exit.ExitCode() == 128+int(syscall.SIGTERM) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("stop node %d: %w\n%s", n.id, err, n.logTail())
	}
	return nil
}

// Kill sends SIGKILL and waits for the end. It does nothing to a node that was stopped, and fails
// if the node had ended by itself, so that a crash cannot pass for a planned fault.
func (n *Node) Kill() error {
	p := n.release()
	if p == nil {
		return nil
	}
	if p.ended() {
		return n.endedError(p)
	}
	return p.Kill()
}

func (n *Node) endedError(p *Process) error {
	outcome := "exit status 0"
	if err := p.Wait(); err != nil {
		outcome = err.Error()
	}
	return fmt.Errorf("node %d ended by itself (%s)\n%s", n.id, outcome, n.logTail())
}

// Restart stops the node cleanly and starts it again.
func (n *Node) Restart() error {
	if err := n.Stop(); err != nil {
		return err
	}
	return n.Start()
}

// Pause freezes the node with SIGSTOP. On Linux it returns once every thread stands still.
func (n *Node) Pause() error {
	if err := n.signal(syscall.SIGSTOP); err != nil {
		return err
	}
	return awaitStop(n.PID())
}

// Resume ends a pause.
func (n *Node) Resume() error { return n.signal(syscall.SIGCONT) }

func (n *Node) signal(signal os.Signal) error {
	p := n.current()
	if p == nil {
		return fmt.Errorf("node %d is not running", n.id)
	}
	return p.Signal(signal)
}

// Wipe removes the data of a node that is not running.
func (n *Node) Wipe() error {
	if n.Running() {
		return fmt.Errorf("node %d is running: stop it before wiping it", n.id)
	}
	return os.RemoveAll(n.DataDir())
}

// Log returns all that the node has printed, over all its runs.
func (n *Node) Log() string {
	output, _ := os.ReadFile(n.logFile()) // a node that never ran has no file
	return string(output)
}

func (n *Node) logTail() string {
	lines := strings.SplitAfter(n.Log(), "\n")
	tail := strings.Join(lines[max(0, len(lines)-80):], "")
	return fmt.Sprintf("--- the log of node %d ends:\n%s", n.id, tail)
}

// panicked reports the first request that panicked. The node only closes that connection, which a
// client that reconnects would hide, and a test of a malformed request would take for a refusal.
func (n *Node) panicked() error {
	_, report, found := strings.Cut(n.Log(), "a request ran into a bug")
	if !found {
		return nil
	}
	report, _, _ = strings.Cut(report, "\n")
	return fmt.Errorf("node %d panicked%s", n.id, strings.ReplaceAll(report, `\n`, "\n"))
}

func (n *Node) close() error {
	err := n.Kill()
	n.client.Release()
	n.controller.Release()
	n.metrics.Release()
	if n.proxyPorts != nil {
		n.proxyPorts.close()
		n.proxyPorts.client.Release()
		n.proxyPorts.controller.Release()
	}
	return err
}
