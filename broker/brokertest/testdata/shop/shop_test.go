package shop

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/broker/brokertest"
)

func TestOrderOutlivesItsLeader(t *testing.T) {
	cluster := brokertest.Start(t, brokertest.Nodes(3))
	cluster.CreateTopic("orders", 1)
	connect := func(option kgo.Opt) *kgo.Client {
		client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Leader("orders", 0).Addr()), option)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(client.Close)
		return client
	}

	producer := connect(kgo.DefaultProduceTopic("orders"))
	if err := producer.ProduceSync(t.Context(), kgo.StringRecord("tea")).FirstErr(); err != nil {
		t.Fatal(err)
	}
	cluster.Leader("orders", 0).Kill()

	fetches := connect(kgo.ConsumeTopics("orders")).PollFetches(t.Context())
	if records := fetches.Records(); len(records) != 1 || string(records[0].Value) != "tea" {
		t.Fatalf("read %v, with the error %v", records, fetches.Err())
	}
}
