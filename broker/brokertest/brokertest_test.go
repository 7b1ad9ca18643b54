package brokertest_test

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/broker/brokertest"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func within(t testing.TB, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}

func connect(t testing.TB, addresses ...string) *kgo.Client {
	client, err := kgo.NewClient(kgo.SeedBrokers(addresses...), kgo.DefaultProduceTopic("orders"),
		kgo.MetadataMinAge(10*time.Millisecond))
	check(t, err)
	t.Cleanup(client.Close)
	return client
}

// produce writes one record through a node, and checks the offset that it gets.
func produce(t *testing.T, through *brokertest.Node, offset int64) {
	t.Helper()
	record, err := connect(t, through.Addr()).ProduceSync(within(t, time.Minute), kgo.StringRecord("x")).First()
	check(t, err)
	if record.Offset != offset {
		t.Fatalf("the record got offset %d, want %d", record.Offset, offset)
	}
}

func describe(t *testing.T, through *brokertest.Node) kadm.Metadata {
	t.Helper()
	described, err := kadm.NewClient(connect(t, through.Addr())).Metadata(within(t, time.Minute))
	check(t, err)
	return described
}

func TestEveryNodeKnowsTheWholeClusterAtOnce(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t, brokertest.Nodes(4))
	cluster.CreateTopic("orders", 2)
	for id := int32(1); id <= 4; id++ {
		described := describe(t, cluster.Node(id))
		if ids := described.Brokers.NodeIDs(); !slices.Equal(ids, []int32{1, 2, 3, 4}) {
			t.Errorf("node %d knows brokers %v", id, ids)
		}
		if isr := described.Topics["orders"].Partitions[1].ISR; len(isr) != 3 {
			t.Errorf("node %d shows the ISR %v", id, isr)
		}
	}
	if got := strings.Split(cluster.Addr(), ","); !slices.Equal(got, cluster.Addrs()) || len(got) != 4 {
		t.Errorf("Addr is %q and Addrs %q", got, cluster.Addrs())
	}
}

func TestStoppedBrokerRefusesConnectionsAndKeepsItsRecords(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t)
	cluster.CreateTopic("orders", 1)
	only := cluster.Node(1)
	for i, stop := range []func(){only.Stop, only.Kill} {
		produce(t, only, int64(i))
		stop()
		stop()
		if _, err := net.Dial("tcp", only.Addr()); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("dialling a stopped node: %v", err)
		}
		only.Restart()
	}
	produce(t, only, 2)
}

func TestRestartWaitsUntilTheNodeIsInSync(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t, brokertest.Nodes(3))
	cluster.CreateTopic("orders", 1)
	for id := int32(1); id <= 3; id++ {
		produce(t, cluster.Node(id), int64(id-1))
		cluster.Node(id).Restart()
		if isr := describe(t, cluster.Node(id)).Topics["orders"].Partitions[0].ISR; len(isr) != 3 {
			t.Fatalf("after the restart of node %d the ISR is %v", id, isr)
		}
	}
}

func TestWholeClusterComesBackOneNodeAtATime(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t, brokertest.Nodes(3))
	cluster.CreateTopic("orders", 1)
	produce(t, cluster.Node(1), 0)
	for _, step := range []func(*brokertest.Node){(*brokertest.Node).Kill, (*brokertest.Node).Restart} {
		for id := int32(1); id <= 3; id++ {
			step(cluster.Node(id))
		}
	}
	produce(t, cluster.Leader("orders", 0), 1)
}

func TestIsolatedNodeIsSilentUntilItIsReconnected(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t, brokertest.Nodes(3))
	cluster.CreateTopic("orders", 1)
	old := cluster.Leader("orders", 0)
	produce(t, old, 0)

	old.Isolate()
	err := connect(t, old.Addr()).Ping(within(t, 100*time.Millisecond))
	if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, os.ErrDeadlineExceeded) { // the second ends a dial
		t.Fatalf("a ping of the isolated node: %v", err)
	}
	produce(t, cluster.Leader("orders", 0), 1)

	old.Reconnect()
	if isr := describe(t, old).Topics["orders"].Partitions[0].ISR; len(isr) != 3 {
		t.Fatalf("after reconnecting the ISR is %v", isr)
	}
	produce(t, old, 2)
	old.Isolate() // which must not hold up the end of the test
}

func TestSettingsReachTheBroker(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t, brokertest.Setting("num.partitions", "5"))
	cluster.CreateTopic("orders", -1)
	if partitions := describe(t, cluster.Node(1)).Topics["orders"].Partitions; len(partitions) != 5 {
		t.Errorf("the topic has %d partitions", len(partitions))
	}
}

func TestMistakesFailTheTestWithTheirCause(t *testing.T) {
	t.Parallel()
	for want, test := range map[string]func(testing.TB){
		"from 1 to 16 nodes":      func(t testing.TB) { brokertest.Start(t, brokertest.Nodes(0)) },
		"num.partitions":          func(t testing.TB) { brokertest.Start(t, brokertest.Setting("num.partitions", "x")) },
		"log.dirs is chosen":      func(t testing.TB) { brokertest.Start(t, brokertest.Setting("log.dirs", "x")) },
		"the ids are 1 to 1":      func(t testing.TB) { brokertest.Start(t).Node(2) },
		"INVALID_TOPIC_EXCEPTION": func(t testing.TB) { brokertest.Start(t).CreateTopic("a b", 1) },
		"has no partition 0":      func(t testing.TB) { brokertest.Start(t).Leader("absent", 0) },
	} {
		if why, _ := runAlone(test); !strings.Contains(string(why), want) {
			t.Errorf("the failure is %q, want %q in it", why, want)
		}
	}
}

func TestOnlyAFailedTestShowsTheLog(t *testing.T) {
	t.Parallel()
	if _, log := runAlone(func(t testing.TB) { brokertest.Start(t) }); log != "" {
		t.Errorf("a test that passed logged %q", log)
	}
	_, log := runAlone(func(t testing.TB) {
		brokertest.Start(t)
		t.Fatal("a failure")
	})
	if !strings.Contains(log, "self=1") {
		t.Errorf("a test that failed logged %q", log)
	}
}

func BenchmarkStart(b *testing.B) {
	for name, nodes := range map[string]int{"broker": 1, "three nodes": 3} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				t := newStandIn()
				brokertest.Start(t, brokertest.Nodes(nodes))
				b.StopTimer()
				t.end()
				b.StartTimer()
			}
		})
	}
}
