package node_test

import (
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/node"
	"github.com/ottla-dev/ottla/broker/internal/peer"
	"github.com/ottla-dev/ottla/broker/internal/sim/memnet"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
)

// A trio is three nodes with default settings on a fake clock, each the leader of one partition.
type trio struct {
	t         *testing.T
	client    peer.Dialer
	processes [4]*memnet.Process // by node id
	nodes     [4]*node.Node
	disks     [4]*vfs.Mem
	stores    [4]*hangingStore
	journal   journal
}

func trioAddress(id int32) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, byte(id)}) }

func inTrio(t *testing.T, test func(*trio)) { inTrioWith(t, nil, test) }

func inTrioWith(t *testing.T, settings map[string]string, test func(*trio)) {
	testkit.Bubble(t, func(t *testing.T) {
		network := memnet.New(1)
		c := &trio{t: t, client: peer.Dialer{Connect: network.Start(trioAddress(100)).Dial}}
		var starting sync.WaitGroup
		for id := int32(1); id <= 3; id++ {
			c.processes[id], c.disks[id] = network.Start(trioAddress(id)), vfs.NewMem(1)
			c.stores[id] = &hangingStore{Store: controller.NewMemStore()}
			starting.Go(func() { c.start(id, settings) })
		}
		starting.Wait()
		c.ask(1, &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{
			{Topic: "orders", NumPartitions: 3, ReplicationFactor: 3},
		}})
		time.Sleep(time.Second)
		test(c)
	})
}

func (c *trio) start(id int32, more map[string]string) {
	settings := map[string]string{
		"node.id":                  fmt.Sprint(id),
		"listeners":                fmt.Sprintf("PLAINTEXT://%s:9092,CONTROLLER://%[1]s:9093", trioAddress(id)),
		"controller.quorum.voters": "1@192.0.2.1:9093,2@192.0.2.2:9093,3@192.0.2.3:9093",
	}
	maps.Copy(settings, more)
	cfg, _, err := config.New(settings)
	var n *node.Node
	if err == nil {
		n, err = node.Start(c.t.Context(), node.Options{
			Config: cfg, Logger: slog.New(slog.NewJSONHandler(&c.journal, nil)), FS: c.disks[id].Mount(), Network: c.processes[id],
			OpenStore: func(string) (controller.Store, error) { return c.stores[id], nil },
		})
		c.nodes[id] = n
	}
	if err != nil {
		c.t.Error(err)
		return
	}
	c.t.Cleanup(n.Abort)
}

func (c *trio) ask(id int32, req kmsg.Request) kmsg.Response {
	c.t.Helper()
	conn, err := c.client.Dial(c.t.Context(), fmt.Sprint(trioAddress(id), ":9092"))
	if err != nil {
		c.t.Fatal(err)
	}
	defer conn.Close()
	req.SetVersion(req.MaxVersion())
	resp := req.ResponseKind()
	var body []byte
	sent, err := conn.Send(req)
	if err == nil {
		body, err = conn.Receive(sent)
	}
	if err == nil {
		err = resp.ReadFrom(body)
	}
	if err != nil {
		c.t.Fatal(err)
	}
	return resp
}

// leads reports whether, by the word of one node, another leads any partition.
func (c *trio) leads(via, id int32) bool {
	for _, p := range c.ask(via, &kmsg.MetadataRequest{}).(*kmsg.MetadataResponse).Topics[0].Partitions {
		if p.Leader == id {
			return true
		}
	}
	return false
}

// A client that is told of a dead leader may not ask again for seconds.
func TestTheFirstMetadataAfterALeaderDiesNamesItsSuccessor(t *testing.T) {
	for victim := int32(1); victim <= 3; victim++ { // one of them is the controller
		inTrio(t, func(c *trio) {
			via := victim%3 + 1
			if !c.leads(via, victim) {
				c.t.Fatalf("node %d leads nothing", victim)
			}
			killed := time.Now()
			c.processes[victim].Kill()
			if stale, took := c.leads(via, victim), time.Since(killed); stale || took > 100*time.Millisecond {
				c.t.Errorf("after %v: dead node %d leads: %v", took, victim, stale)
			}
		})
	}
}

func TestMetadataIsHeldOnlyBrieflyIfNoElectionComes(t *testing.T) {
	inTrio(t, func(c *trio) {
		c.processes[2].Kill()
		c.processes[3].Kill()
		for _, limit := range []time.Duration{350 * time.Millisecond, 10 * time.Millisecond} {
			asked := time.Now()
			if stale, took := c.leads(1, 2), time.Since(asked); !stale || took > limit {
				c.t.Errorf("after %v, of %v allowed: node 2 leads without a quorum to depose it: %v", took, limit, stale)
			}
		}
	})
}

func TestAFrozenLeaderIsReplacedInAboutASecond(t *testing.T) {
	for victim := int32(1); victim <= 3; victim++ {
		inTrio(t, func(c *trio) {
			c.processes[victim].Pause()
			defer c.processes[victim].Kill()
			time.Sleep(1200 * time.Millisecond)
			if c.leads(victim%3+1, victim) {
				c.t.Errorf("frozen node %d still leads", victim)
			}
		})
	}
}

// lists reports whether node 1 names a broker to a client that introduces itself with that software.
func (c *trio) lists(id int32, name, version string) bool {
	c.t.Helper()
	ctx := c.t.Context()
	conn, err := c.client.Dial(ctx, fmt.Sprint(trioAddress(1), ":9092"))
	if err != nil {
		c.t.Fatal(err)
	}
	defer conn.Close()
	introduction := kmsg.NewPtrApiVersionsRequest()
	introduction.Version, introduction.ClientSoftwareName, introduction.ClientSoftwareVersion = 3, name, version
	if _, err := conn.Request(ctx, introduction); err != nil {
		c.t.Fatal(err)
	}
	resp, err := conn.Request(ctx, &kmsg.MetadataRequest{Version: 9})
	if err != nil {
		c.t.Fatal(err)
	}
	brokers := resp.(*kmsg.MetadataResponse).Brokers
	return slices.ContainsFunc(brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == id })
}

func TestLibrdkafkaIsToldOfADeadBrokerForSomeSecondsMore(t *testing.T) {
	inTrio(t, func(c *trio) {
		c.processes[3].Kill()
		time.Sleep(time.Second)
		if c.lists(3, "apache-kafka-java", "4.4.0") {
			c.t.Error("another client is still told of the broker")
		}
		time.Sleep(7 * time.Second)
		for name, version := range map[string]string{
			"librdkafka": "2.16.1", "confluent-kafka-go": "2.16.1", "karafka": "2.5.0-rdkafka-ruby-v0.22",
		} {
			if !c.lists(3, name, version) {
				c.t.Errorf("%s lost the broker within 8 s", name)
			}
		}
		time.Sleep(2 * time.Second)
		if c.lists(3, "librdkafka", "2.16.1") {
			c.t.Error("librdkafka is still told of the broker after 10 s")
		}
	})
}
