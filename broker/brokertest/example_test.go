package brokertest_test

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/broker/brokertest"
)

func Example() {
	t := newStandIn() // in a test, its *testing.T
	defer t.end()

	cluster := brokertest.Start(t)
	cluster.CreateTopic("greetings", 1)

	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs()...), kgo.ConsumeTopics("greetings"))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	record := &kgo.Record{Topic: "greetings", Value: []byte("hello")}
	if err := client.ProduceSync(t.Context(), record).FirstErr(); err != nil {
		t.Fatal(err)
	}
	for record := range client.PollFetches(t.Context()).RecordsAll() {
		fmt.Println(string(record.Value))
	}
	// Output: hello
}

// A producer carries on when the leader of its partition crashes.
func Example_failover() {
	t := newStandIn() // in a test, its *testing.T
	defer t.end()

	cluster := brokertest.Start(t, brokertest.Nodes(3))
	cluster.CreateTopic("orders", 1)
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs()...), kgo.DefaultProduceTopic("orders"),
		kgo.MetadataMinAge(10*time.Millisecond)) // or it waits 5 s before it looks for a new leader
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	produce := func(value string) {
		record, err := client.ProduceSync(t.Context(), kgo.StringRecord(value)).First()
		if err != nil {
			t.Fatal(err)
		}
		fmt.Println(record.Offset, value)
	}

	produce("before the crash")
	leader := cluster.Leader("orders", 0)
	leader.Kill()
	produce("after the crash")
	leader.Restart()
	produce("with all three back")
	// Output:
	// 0 before the crash
	// 1 after the crash
	// 2 with all three back
}

func ExampleNode_Isolate() {
	t := newStandIn() // in a test, its *testing.T
	defer t.end()

	cluster := brokertest.Start(t, brokertest.Nodes(3))
	cluster.CreateTopic("orders", 1)

	old := cluster.Leader("orders", 0)
	old.Isolate()
	fmt.Println("another node leads:", cluster.Leader("orders", 0) != old)
	old.Reconnect()
	// Output: another node leads: true
}
