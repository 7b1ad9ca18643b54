package fault

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
	"github.com/ottla-dev/ottla/internal/history"
)

var (
	duration = flag.Duration("duration", 30*time.Second, "how long to cause faults in a cluster")
	seed     = flag.Uint64("seed", 1, "the seed of those faults")
)

// roundLength bounds the memory that a history takes, and the logs that explain an anomaly.
const roundLength = time.Minute

func TestFaultsInAClusterCauseNoAnomaly(t *testing.T) {
	cluster := harness.Start(t, harness.Options{Product: harness.Ottla, Nodes: 3, Relayed: true, Settings: map[string]string{
		"replica.lag.time.max.ms":              "3000",
		"offsets.topic.num.partitions":         "3",
		"transaction.state.log.num.partitions": "3",
		"offsets.topic.segment.bytes":          "1048576",
		"log.cleaner.backoff.ms":               "1000",
	}})
	random := rand.New(rand.NewPCG(*seed, 0))
	for number, left := 1, *duration; left > 0 && !t.Failed(); number, left = number+1, left-roundLength {
		t.Run(fmt.Sprintf("seed %d round %d", *seed, number), func(t *testing.T) {
			r := &round{t: t, cluster: cluster, own: drive.Connect(t, cluster), topic: fmt.Sprint("round-", number)}
			r.run(&storm{t: t, cluster: cluster, random: random}, min(left, roundLength))
		})
	}
}

// A round is a new topic and new clients on the same cluster, with one history.
type round struct {
	t       *testing.T
	cluster *harness.Cluster
	own     *drive.Client
	topic   string
	history history.History

	witnesses []*witness
}

func (r *round) key(partition int32) history.Key {
	return history.Key(fmt.Sprintf("%s-%d", r.topic, partition))
}

func (r *round) run(s *storm, length time.Duration) {
	r.own.CreateTopic(r.topic, partitions, pick(s.random, nil, map[string]string{"flush.messages": "1"},
		map[string]string{"segment.ms": "3000"}))
	offsets := &registers{round: r}
	stop := r.startClients(offsets)
	r.awaitProgress()
	s.run(length)

	r.own.AwaitInSync()
	r.awaitProgress()
	stop()
	offsets.readAll()
	stored := map[int64]int64{} // offsets by value
	for partition, end := range r.own.EndOffsets(r.topic) {
		for _, n := range r.cluster.Nodes() {
			final := history.Op{Process: fmt.Sprint("replica ", n.ID()), Kind: history.Final, Key: r.key(partition)}
			final.Start = time.Now()
			final.Records = r.readReplica(n, partition, end)
			final.End = time.Now()
			r.history.Add(final)
			if n.ID() == 1 {
				r.checkNobodySkipped(partition, final.Records)
				for _, record := range final.Records {
					stored[record.Value] = record.Offset
				}
			}
		}
	}
	for _, w := range r.witnesses {
		w.addToHistory(stored)
	}

	result := r.history.Check(int(10 * length.Seconds()))
	for _, anomaly := range result.Anomalies {
		r.t.Error(anomaly)
	}
	if result.Committed == 0 {
		r.t.Error("no transaction was committed")
	}
	r.t.Logf("%d faults; %d records acknowledged, %d polled, %d transactions committed; %d anomalies",
		s.count, result.Acknowledged, result.Polled, result.Committed, len(result.Anomalies))
	if !r.t.Failed() {
		_, err := r.own.Admin.DeleteTopic(drive.Context(r.t), r.topic)
		drive.Must(r.t, err)
	}
}

// awaitProgress waits until every client has got past the present in every partition.
func (r *round) awaitProgress() {
	ends := r.own.EndOffsets(r.topic)
	drive.Eventually(r.t, func(context.Context) error {
		for _, w := range r.witnesses {
			// A client that has already failed the test will get no further.
			if err := w.past(ends); err != nil && !r.t.Failed() {
				return err
			}
		}
		return nil
	})
}

// checkNobodySkipped covers what the history cannot: where a consumer begins, and where one member
// of a group takes over from another.
func (r *round) checkNobodySkipped(partition int32, final []history.Record) {
	for _, w := range r.witnesses {
		for _, record := range final {
			if record.Offset < w.polledTo[partition] && !w.polled[record.Value] {
				r.t.Errorf("%s passed over offset %d of %s", w.name, record.Offset, r.key(partition))
				break
			}
		}
	}
}

// readReplica returns the records below end that one node holds, whether it leads or follows.
func (r *round) readReplica(n *harness.Node, partition int32, end int64) (records []history.Record) {
	client := drive.Franz(r.t, r.cluster, kgo.SeedBrokers(n.Addr()))
	defer client.Close()
	topics, err := r.own.Admin.ListTopics(drive.Context(r.t), r.topic)
	drive.Must(r.t, err)
	seen := map[string]*kgo.Record{} // to tell a client's second write from a broker's
	from := kmsg.NewFetchRequestTopicPartition()
	from.Partition, from.PartitionMaxBytes = partition, 16<<20
	drive.Eventually(r.t, func(ctx context.Context) error {
		req := kmsg.NewPtrFetchRequest()
		req.IsolationLevel = 1 // so a transaction that hangs keeps this read from its end
		req.Topics = []kmsg.FetchRequestTopic{
			{TopicID: topics[r.topic].ID, Partitions: []kmsg.FetchRequestTopicPartition{from}},
		}
		resp, err := req.RequestWith(ctx, client.SeedBrokers()[0])
		if err != nil || resp.ErrorCode != 0 {
			return fmt.Errorf("fetch from node %d: %+v, %w", n.ID(), resp, err)
		}
		var fetched kgo.FetchPartition
		fetched, from.FetchOffset = kgo.ProcessFetchPartition(
			kgo.ProcessFetchPartitionOpts{Offset: from.FetchOffset, IsolationLevel: kgo.ReadCommitted()},
			&resp.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
		for _, record := range fetched.Records {
			if record.Offset < end {
				records = append(records, recordOf(record))
				if first, twice := seen[string(record.Value)]; twice && first.Offset != record.Offset {
					r.t.Logf("%s is stored with producer epochs %d and %d", record.Value, first.ProducerEpoch, record.ProducerEpoch)
				}
				seen[string(record.Value)] = record
			}
		}
		if from.FetchOffset < end {
			return fmt.Errorf("node %d serves %s up to %d of %d: %w",
				n.ID(), r.key(partition), from.FetchOffset, end, fetched.Err)
		}
		return nil
	})
	return records
}
