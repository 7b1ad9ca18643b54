package cluster

import (
	"fmt"
	"net"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func TestConsumerReadsFromTheReplicaInItsRack(t *testing.T) {
	f := start(t, harness.Options{
		Settings:     map[string]string{"replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector"},
		NodeSettings: map[int32]map[string]string{1: {"broker.rack": "a"}, 2: {"broker.rack": "b"}, 3: {"broker.rack": "c"}},
	})
	w := f.startWriting()
	consumer := drive.Franz(t, f.Cluster, kgo.ConsumeTopics(topic), kgo.Rack("b"))
	next := map[int32]int64{}
	readAll := func() {
		w.AwaitProgress()
		for partition, end := range f.own.EndOffsets(topic) {
			for ctx := drive.Context(t); next[partition] < end; {
				fetches := consumer.PollFetches(ctx)
				f.must(ctx.Err())
				fetches.EachRecord(func(r *kgo.Record) {
					if r.Offset != next[r.Partition] {
						t.Fatalf("partition %d gave offset %d, want %d", r.Partition, r.Offset, next[r.Partition])
					}
					next[r.Partition]++
				})
			}
		}
	}
	readAll()
	readAll()
	for _, n := range f.Nodes() {
		served := f.metric(n, `kafka_server_brokertopicmetrics_bytesout_total{topic="orders"}`)
		if (served > 0) != (n.ID() == 2) {
			t.Errorf("node %d served %d bytes to a consumer in the rack of node 2", n.ID(), served)
		}
	}
	f.must(f.Node(2).Kill())
	readAll()
}

func TestRefusalsPointToTheNewLeader(t *testing.T) {
	f := start(t, harness.Options{Settings: map[string]string{"auto.leader.rebalance.enable": "false"}})
	f.own.CreateTopic(topic, 1, nil)
	f.own.Produce(&kgo.Record{Topic: topic})
	before := f.await(f.Node(1), topic, inSync)[0]
	old := f.Node(before.Leader)
	f.must(old.Restart())
	now := f.await(old, topic, inSync)[0]
	described, err := describe(drive.Context(t), old, topic)
	f.must(err)
	want := func(api string, code int16, wantCode *kerr.Error, leader, epoch int32, host string, port int32) {
		t.Helper()
		address := net.JoinHostPort(host, fmt.Sprint(port))
		if code != wantCode.Code || leader != now.Leader || epoch != now.LeaderEpoch || address != f.Node(leader).Addr() {
			t.Errorf("%s gave %v and leader %d of epoch %d at %s; want %v and leader %d of epoch %d",
				api, kerr.ErrorForCode(code), leader, epoch, address, wantCode, now.Leader, now.LeaderEpoch)
		}
	}

	produced, err := ask[*kmsg.ProduceResponse](drive.Context(t), old, &kmsg.ProduceRequest{
		Topics: []kmsg.ProduceRequestTopic{{
			TopicID:    described.TopicID,
			Partitions: []kmsg.ProduceRequestTopicPartition{{Records: f.segments(old.ID(), topic, 0)}},
		}},
	})
	f.must(err)
	if p := produced.Topics[0].Partitions[0]; len(produced.Brokers) != 1 {
		t.Errorf("Produce names no broker: %+v", produced)
	} else {
		want("Produce", p.ErrorCode, kerr.NotLeaderForPartition, p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch,
			produced.Brokers[0].Host, produced.Brokers[0].Port)
	}

	fetch, from := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	from.CurrentLeaderEpoch = before.LeaderEpoch
	fetch.Topics = []kmsg.FetchRequestTopic{
		{TopicID: described.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{from}},
	}
	fetched, err := ask[*kmsg.FetchResponse](drive.Context(t), old, fetch)
	f.must(err)
	if p := fetched.Topics[0].Partitions[0]; len(fetched.Brokers) != 1 {
		t.Errorf("Fetch names no broker: %+v", fetched)
	} else {
		want("Fetch", p.ErrorCode, kerr.FencedLeaderEpoch, p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch,
			fetched.Brokers[0].Host, fetched.Brokers[0].Port)
	}
}

// librdkafka can hang if a broker that it still uses drops out of the metadata.
func TestANodeThatStartsListsADeadBrokerToLibrdkafka(t *testing.T) {
	f := start(t, harness.Options{})
	f.own.CreateTopic(topic, 3, nil)
	restarted, dead := f.Node(1), f.Node(3)
	f.await(restarted, topic, inSync)
	f.must(dead.Kill())
	f.await(restarted, topic, ledWithout(dead))
	f.must(restarted.Restart())

	for software, want := range map[string]int{"librdkafka": 3, "kgo": 2} {
		resp, err := ask[*kmsg.MetadataResponse](drive.Context(t), restarted, kmsg.NewPtrMetadataRequest(),
			kgo.SoftwareNameAndVersion(software, "2.16.1"))
		f.must(err)
		if len(resp.Brokers) != want {
			t.Errorf("%s is told of the brokers %+v, want %d", software, resp.Brokers, want)
		}
	}
}
