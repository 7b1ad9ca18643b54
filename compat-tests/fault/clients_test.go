package fault

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
	"github.com/ottla-dev/ottla/internal/history"
)

const (
	// pace is the pause between one client's sends.
	pace = 10 * time.Millisecond
	// clientTimeout is shorter than the longer faults, so that clients give up on requests that are
	// still on their way, and send them again elsewhere.
	clientTimeout = 2 * time.Second
)

// startClients returns a function that stops them all, after which the history has their sends.
func (r *round) startClients(offsets *registers) (stop func()) {
	programs := []*drive.Program{r.startJava(), r.startLibrdkafka()}
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	r.t.Cleanup(running.Wait)
	idempotent, once := r.newWitness("franz-go", producing), r.newWitness("sarama", producing)
	running.Go(func() { r.produceWithFranz(ctx, idempotent) })
	running.Go(func() { r.produceWithSarama(ctx, once) })
	transactional := r.newWitness("franz-go in transactions", producing)
	running.Go(func() { r.transact(ctx, transactional) })
	members := r.newWitness("the group", consuming)
	for _, name := range []string{"one member", "another member"} {
		running.Go(func() { r.consumeInGroup(ctx, members, name) })
	}
	running.Go(func() { offsets.write(ctx) })
	return func() {
		cancel()
		for _, p := range programs {
			p.MustBeRunning()
			p.Kill()
		}
		running.Wait()
	}
}

func (r *round) programArgs(w *witness) []string {
	return []string{r.cluster.Bootstrap(), r.topic, fmt.Sprint(partitions), fmt.Sprint(w.first), fmt.Sprint(pace.Milliseconds())}
}

func (r *round) startJava() *drive.Program {
	w := r.newWitness("Java", producing|consuming)
	cmd := harness.KafkaCommand(context.Background(), harness.Kafka44, append([]string{"Witness.java"}, r.programArgs(w)...)...)
	cmd.Stdout = w
	return drive.Start(r.t, cmd)
}

func (r *round) startLibrdkafka() *drive.Program {
	w := r.newWitness("librdkafka", producing|consuming)
	cmd := drive.Pinned("python", append([]string{"witness.py"}, r.programArgs(w)...)...)
	cmd.Stdout = w
	return drive.Start(r.t, cmd)
}

func rest(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (r *round) franz(options ...kgo.Opt) *kgo.Client {
	return drive.Franz(r.t, r.cluster, append(options,
		kgo.ProduceRequestTimeout(clientTimeout/2), kgo.RequestTimeoutOverhead(clientTimeout/2))...)
}

// produceWithFranz retries each record until it is acknowledged, and so none may fail.
func (r *round) produceWithFranz(ctx context.Context, w *witness) {
	client := r.franz(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.StopProducerOnDataLossDetected())
	defer client.Close()
	for rest(ctx, pace) {
		n, partition, value := w.begin(time.Now(), 0)
		client.Produce(ctx, &kgo.Record{Topic: r.topic, Partition: partition, Value: value}, func(sent *kgo.Record, err error) {
			if err == nil {
				w.end(n, history.OK, sent.Offset, time.Now())
			} else if ctx.Err() == nil && !r.t.Failed() { // report only the first failure
				r.t.Errorf("%s: %v", w.name, err)
			}
		})
	}
}

// produceWithSarama sends each record once, without idempotence, so a refusal is final.
func (r *round) produceWithSarama(ctx context.Context, w *witness) {
	config := sarama.NewConfig()
	config.Producer.RequiredAcks, config.Producer.Partitioner = sarama.WaitForAll, sarama.NewManualPartitioner
	config.Producer.Retry.Max, config.Producer.Return.Successes = 0, true
	config.Producer.Timeout, config.Net.ReadTimeout = clientTimeout/2, clientTimeout
	config.Metadata.Full, config.Metadata.RefreshFrequency = false, time.Second
	var producer sarama.SyncProducer
	for rest(ctx, pace) {
		if producer == nil {
			producer, _ = sarama.NewSyncProducer(r.cluster.Addrs(), config)
			if producer == nil {
				continue
			}
		}
		n, partition, value := w.begin(time.Now(), 0)
		_, offset, err := producer.SendMessage(
			&sarama.ProducerMessage{Topic: r.topic, Partition: partition, Value: sarama.ByteEncoder(value)})
		switch {
		case err == nil:
			w.end(n, history.OK, offset, time.Now())
		case errors.Is(err, sarama.ErrNotEnoughReplicas):
			w.end(n, history.Failed, 0, time.Now())
		default: // without retries, this client does not find the new leader by itself
			producer.Close()
			producer = nil
		}
	}
	if producer != nil {
		producer.Close()
	}
}

func (r *round) consumeInGroup(ctx context.Context, w *witness, name string) {
	client := r.franz(kgo.ConsumerGroup(r.topic), kgo.ConsumeTopics(r.topic), kgo.BlockRebalanceOnPoll(),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.SessionTimeout(6*time.Second), kgo.HeartbeatInterval(500*time.Millisecond), kgo.RebalanceTimeout(6*time.Second),
		kgo.AutoCommitInterval(200*time.Millisecond), kgo.FetchMaxWait(500*time.Millisecond),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, assigned map[string][]int32) {
			for _, partition := range assigned[r.topic] {
				r.history.Add(history.Op{Process: name, Kind: history.Seek, Key: r.key(partition)})
			}
		}))
	defer client.CloseAllowingRebalance()
	for ctx.Err() == nil {
		client.PollFetches(ctx).EachPartition(func(p kgo.FetchTopicPartition) {
			if _, lost := errors.AsType[*kgo.ErrDataLoss](p.Err); lost {
				r.t.Errorf("%s: %v", name, p.Err)
			}
			var records []history.Record
			p.EachRecord(func(record *kgo.Record) { records = append(records, recordOf(record)) })
			if len(records) > 0 {
				w.poll(name, p.Partition, records...)
			}
		})
		client.AllowRebalance()
	}
}
