// Package brokertest runs real Ottla brokers inside a Go test, for any Kafka client to talk to.
//
//	func TestOrders(t *testing.T) {
//		cluster := brokertest.Start(t)
//		client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs()...))
//		...
//	}
//
// The nodes listen on free loopback ports and keep their records in the test's temporary directory, so
// parallel tests do not interfere. They stop when the test ends. If the test has failed, the last lines
// that they logged are added to its output.
//
// Any error in this package fails the test through [testing.TB.Fatalf]. So, as with that method, make the
// calls that change a cluster from the goroutine that runs the test.
package brokertest

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/node"
	"github.com/ottla-dev/ottla/broker/internal/peer"
	"github.com/ottla-dev/ottla/controller/metadata"
)

const (
	maxNodes  = 16
	maxVoters = 3
	// maxWait bounds every wait, so that a test fails and does not hang.
	maxWait = time.Minute
)

// An Option changes what [Start] starts.
type Option func(*plan)

type plan struct {
	nodes    int
	settings map[string]string
}

// Nodes asks for a cluster of n brokers, from 1 to 16. Their ids start at 1, and the first three
// are the controllers too.
func Nodes(n int) Option { return func(p *plan) { p.nodes = n } }

// Setting gives every node a setting, named as in Kafka's server.properties. Ids, addresses and
// directories cannot be set. The listener for clients is called CLIENT; the nodes reach each other
// through two more, INTERNAL and CONTROLLER, which stay in plain text.
func Setting(name, value string) Option {
	return func(p *plan) { p.settings[strings.ToLower(name)] = value }
}

// A Cluster is one or more running nodes.
type Cluster struct {
	t     testing.TB
	nodes []*Node
	log   recentLog
}

// Start starts a broker, or with [Nodes] a cluster, and returns once every node serves.
func Start(t testing.TB, options ...Option) *Cluster {
	t.Helper()
	p := plan{nodes: 1, settings: map[string]string{}}
	for _, option := range options {
		option(&p)
	}
	if p.nodes < 1 || p.nodes > maxNodes {
		t.Fatalf("brokertest: Nodes(%d): a cluster has from 1 to %d nodes", p.nodes, maxNodes)
	}
	dir := t.TempDir() // before our cleanup is registered, so that it is removed afterwards
	c := &Cluster{t: t}
	t.Cleanup(c.close)

	logger := slog.New(slog.NewTextHandler(&c.log, nil))
	var voters []string
	for id := 1; id <= p.nodes; id++ {
		n := newNode(c, int32(id), dir, logger)
		c.nodes = append(c.nodes, n)
		c.check("reserve a port", n.reservePorts())
		if n.votes() {
			voters = append(voters, fmt.Sprintf("%d@%s", id, n.controller.address))
		}
	}
	for _, n := range c.nodes {
		settings, err := p.settingsOf(n, voters)
		c.check("settings", err)
		warnings, err := n.configure(settings)
		c.check("settings", err)
		if n.id == 1 {
			for _, warning := range warnings {
				t.Log("brokertest:", warning)
			}
		}
	}
	for _, n := range c.nodes {
		n.launch()
	}
	c.awaitInSync()
	return c
}

func (p *plan) settingsOf(n *Node, voters []string) (map[string]string, error) {
	const protocolMap = "listener.security.protocol.map"
	settings := map[string]string{
		"group.initial.rebalance.delay.ms":     "0",
		"offsets.topic.num.partitions":         "3",
		"ottla.durability":                     "memory",
		"transaction.state.log.num.partitions": "3",
		protocolMap:                            "CLIENT:PLAINTEXT",
	}
	maps.Copy(settings, p.settings)
	settings[protocolMap] += ",INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT"

	listeners, roles := "CLIENT://"+n.client.address+",INTERNAL://"+n.internal.address, "broker"
	if n.votes() {
		listeners, roles = listeners+",CONTROLLER://"+n.controller.address, "broker,controller"
	}
	for name, value := range map[string]string{
		"node.id":                    strconv.Itoa(int(n.id)),
		"process.roles":              roles,
		"listeners":                  listeners,
		"advertised.listeners":       listeners,
		"inter.broker.listener.name": "INTERNAL",
		"controller.listener.names":  "CONTROLLER",
		"controller.quorum.voters":   strings.Join(voters, ","),
		"log.dirs":                   n.dir,
		"metadata.log.dir":           n.dir,
		"ottla.metrics.listen":       "off",
	} {
		if _, given := p.settings[name]; given {
			return nil, fmt.Errorf("%s is chosen for each node: leave it out, or use broker.Start", name)
		}
		settings[name] = value
	}
	return settings, nil
}

// Addrs returns the host:port of every node, running or not, for a client to bootstrap from.
func (c *Cluster) Addrs() []string {
	addresses := make([]string, len(c.nodes))
	for i, n := range c.nodes {
		addresses[i] = n.Addr()
	}
	return addresses
}

// Addr returns [Cluster.Addrs] joined by commas, as bootstrap.servers takes them.
func (c *Cluster) Addr() string { return strings.Join(c.Addrs(), ",") }

// Node returns the node with an id, from 1 up.
func (c *Cluster) Node(id int32) *Node {
	c.t.Helper()
	if id < 1 || int(id) > len(c.nodes) {
		c.t.Fatalf("brokertest: there is no node %d: the ids are 1 to %d", id, len(c.nodes))
	}
	return c.nodes[id-1]
}

// CreateTopic creates a topic with a replica on every node, up to three, and returns once the
// nodes serve it. A client can create topics too, or have them created by asking for them.
func (c *Cluster) CreateTopic(name string, partitions int32) {
	c.t.Helper()
	what := fmt.Sprintf("create topic %q", name)
	serving := c.serving()
	if len(serving) == 0 {
		c.t.Fatalf("brokertest: %s: no node is running and connected", what)
	}
	c.check(what, createTopic(serving[0].internal.address, name, partitions))
	c.await(what, func(image *metadata.Image) bool { return image.Topic(name) != nil })
}

func createTopic(address, name string, partitions int32) error {
	ctx, cancel := context.WithTimeout(context.Background(), maxWait)
	defer cancel()
	conn, err := peer.Dialer{Connect: node.TCP{}.Dial}.Dial(ctx, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	req := &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{
		{Topic: name, NumPartitions: partitions, ReplicationFactor: -1},
	}}
	sent, err := conn.Send(req)
	if err != nil {
		return err
	}
	body, err := conn.Receive(sent) // the broker bounds its own wait for the controller
	if err != nil {
		return err
	}
	resp := kmsg.CreateTopicsResponse{Version: req.Version}
	if err := resp.ReadFrom(body); err != nil {
		return err
	}
	if topic := resp.Topics[0]; topic.ErrorCode != 0 && topic.ErrorMessage != nil {
		return fmt.Errorf("%s: %s", kerr.TypedErrorForCode(topic.ErrorCode).Message, *topic.ErrorMessage)
	}
	return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
}

// Leader returns the node that leads a partition. If the leader has been stopped or cut off, it waits until
// another node has been elected.
func (c *Cluster) Leader(topic string, partition int32) *Node {
	c.t.Helper()
	var leader int32
	exists := true
	c.await(fmt.Sprintf("find the leader of %s-%d", topic, partition), func(image *metadata.Image) bool {
		t := image.Topic(topic)
		exists = t != nil && partition >= 0 && partition < t.PartitionCount()
		if !exists {
			return true
		}
		leader = t.Partition(partition).Leader
		return c.serves(leader)
	})
	if !exists {
		c.t.Fatalf("brokertest: topic %q has no partition %d: create it first", topic, partition)
	}
	return c.Node(leader)
}

func (c *Cluster) check(what string, err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("brokertest: %s: %v", what, err)
	}
}

func (c *Cluster) close() {
	if c.t.Failed() && len(c.log.String()) > 0 {
		c.t.Logf("brokertest: the end of the nodes' log:\n%s", c.log.String())
	}
	for _, n := range c.nodes {
		if err := n.halt(stopAsCrash); err != nil {
			c.t.Errorf("brokertest: node %d: %v", n.id, err)
		}
		n.releasePorts()
	}
}
