package harness

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// Options describe a cluster. The zero value is one node of the [Selected] product.
type Options struct {
	Product Product
	// Nodes is the number of brokers, 1 if zero. Their ids count from 1.
	Nodes int
	// Controllers is the number of nodes that are only controllers, with the ids after the
	// brokers'. If it is zero, every broker is also a controller.
	Controllers int
	// Settings are laid over the harness's own on every node. An empty value removes a setting.
	Settings map[string]string
	// NodeSettings are laid over Settings, by node id.
	NodeSettings map[int32]map[string]string
	// Relayed puts a proxy in front of every listener, for [Cluster.Impair]. It tells Ottla's nodes
	// apart by their client ids, so it needs plain text.
	Relayed bool
}

// A Role is a value of process.roles.
type Role string

// The roles of a node.
const (
	Broker     Role = "broker"
	Controller Role = "controller"
	Combined   Role = "broker,controller"
)

// A Cluster is a set of nodes with their files. Its methods are safe for concurrent use.
type Cluster struct {
	product     Product
	dir         string
	shared      map[string]string // settings of every node; fixed once the cluster is prepared
	proxied     bool
	impairments impairments

	mu    sync.Mutex
	nodes []*Node
}

// Start launches a cluster for one test, and closes it as [CloseAfter] does.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	c, err := Launch(options)
	if err != nil {
		t.Fatal(err)
	}
	CloseAfter(t, c)
	return c
}

// CloseAfter closes a cluster when the test ends, and shows the nodes' logs if the test has failed.
func CloseAfter(t testing.TB, c *Cluster) {
	t.Cleanup(func() {
		logs := c.Logs()
		if err := c.Close(); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			t.Log(logs)
		}
	})
}

// Launch starts a cluster and waits until it serves. The caller closes it.
func Launch(options Options) (*Cluster, error) {
	c, err := Prepare(options)
	if err != nil {
		return nil, err
	}
	if err := c.StartAll(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Prepare gives a cluster its ports and directories, and starts nothing. The caller closes it.
func Prepare(options Options) (*Cluster, error) {
	product := options.Product
	if product == "" {
		product = Selected()
	}
	if product != Ottla && !product.IsKafka() {
		return nil, fmt.Errorf("unknown broker %q: set COMPAT_BROKER to %s, %s or %s",
			product, Ottla, Kafka44, Kafka39)
	}
	dir, err := os.MkdirTemp("", "ottla-compat-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{product: product, dir: dir, proxied: options.Relayed}

	brokers := max(options.Nodes, 1)
	roles := slices.Repeat([]Role{Combined}, brokers)
	if options.Controllers > 0 {
		roles = append(slices.Repeat([]Role{Broker}, brokers),
			slices.Repeat([]Role{Controller}, options.Controllers)...)
	}
	var voters []string
	for i, role := range roles {
		n, err := c.prepareNode(role, options.NodeSettings[int32(i+1)])
		if err != nil {
			return nil, errors.Join(err, c.Close())
		}
		if role != Broker {
			voters = append(voters, fmt.Sprintf("%d@%s", n.ID(), n.ControllerAddr()))
		}
	}
	c.shared = map[string]string{
		"controller.listener.names": "CONTROLLER",
		"controller.quorum.voters":  strings.Join(voters, ","),
	}
	if product.IsKafka() {
		maps.Copy(c.shared, kafkaSettings(brokers))
	}
	maps.Copy(c.shared, options.Settings)
	return c, nil
}

// kafkaSettings make Kafka do on a small cluster what Ottla does by default.
func kafkaSettings(brokers int) map[string]string {
	factor := strconv.Itoa(min(brokers, 3))
	minISR := "1"
	if brokers >= 3 {
		minISR = "2"
	}
	settings := map[string]string{
		"default.replication.factor":                       factor,
		"min.insync.replicas":                              minISR,
		"offsets.topic.replication.factor":                 factor,
		"transaction.state.log.replication.factor":         factor,
		"transaction.state.log.min.isr":                    minISR,
		"share.coordinator.state.topic.replication.factor": factor,
		"share.coordinator.state.topic.min.isr":            minISR,
	}
	if brokers == 1 {
		settings["group.initial.rebalance.delay.ms"] = "0"
	}
	return settings
}

// prepareNode adds a node, and does not start it.
func (c *Cluster) prepareNode(role Role, settings map[string]string) (*Node, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n, err := newNode(c, int32(len(c.nodes)+1), role)
	if err != nil {
		return nil, err
	}
	n.Configure(settings)
	c.nodes = append(c.nodes, n)
	return n, nil
}

// AddNode adds a node with the next id and the cluster's voters, starts it and waits until it serves.
func (c *Cluster) AddNode(role Role, settings map[string]string) (*Node, error) {
	n, err := c.prepareNode(role, settings)
	if err != nil {
		return nil, err
	}
	return n, n.Start()
}

// Nodes returns every node, running or not, in order of id.
func (c *Cluster) Nodes() []*Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.nodes)
}

// Node returns the node with the given id, or nil.
func (c *Cluster) Node(id int32) *Node {
	if nodes := c.Nodes(); id >= 1 && int(id) <= len(nodes) {
		return nodes[id-1]
	}
	return nil
}

// Addrs returns the client address of every broker.
func (c *Cluster) Addrs() []string {
	var addrs []string
	for _, n := range c.Nodes() {
		if n.role != Controller {
			addrs = append(addrs, n.Addr())
		}
	}
	return addrs
}

// Bootstrap returns a value for bootstrap.servers.
func (c *Cluster) Bootstrap() string { return strings.Join(c.Addrs(), ",") }

// StartAll starts the nodes that are not running and waits until they serve. It starts them
// together, since none is ready without a quorum.
func (c *Cluster) StartAll() error {
	return c.each(func(n *Node) error {
		if n.Running() {
			return nil
		}
		return n.Start()
	})
}

// KillAll sends SIGKILL to every node at once and waits for their end.
func (c *Cluster) KillAll() error { return c.each((*Node).Kill) }

func (c *Cluster) each(do func(*Node) error) error {
	nodes := c.Nodes()
	errs := make([]error, len(nodes))
	var group sync.WaitGroup
	for i, n := range nodes {
		group.Go(func() { errs[i] = do(n) })
	}
	group.Wait()
	return errors.Join(errs...)
}

// Logs returns the end of every node's log.
func (c *Cluster) Logs() string {
	var logs strings.Builder
	for _, n := range c.Nodes() {
		logs.WriteString(n.logTail())
	}
	return logs.String()
}

// Close kills the nodes and removes their files. It reports any node that had ended by itself, and
// any request that panicked.
func (c *Cluster) Close() error {
	return errors.Join(c.each((*Node).close), c.each((*Node).panicked), os.RemoveAll(c.dir))
}
