package cluster

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func (f *fixture) impairReplication(how harness.Impairment) {
	f.Impair(func(flow harness.Flow) harness.Impairment {
		if flow.From != harness.Clients && flow.To != harness.Clients && !flow.Controller {
			return how
		}
		return harness.Impairment{}
	})
}

func (f *fixture) leaderAckClient() *kgo.Client {
	return drive.Franz(f.t, f.Cluster, kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite(),
		kgo.ProducerLinger(0), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.DefaultProduceTopic(topic))
}

// writeWithLeaderAck sends a record each millisecond until finish, which returns the acknowledged values.
func (f *fixture) writeWithLeaderAck() (finish func() map[string]bool) {
	client, acknowledged := f.leaderAckClient(), map[string]bool{}
	ctx, stop := context.WithCancel(f.t.Context())
	var writing sync.WaitGroup
	writing.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			client.Produce(f.t.Context(), kgo.StringRecord(strconv.Itoa(i)), func(r *kgo.Record, err error) {
				acknowledged[string(r.Value)] = err == nil // the client calls one callback at a time
			})
			time.Sleep(time.Millisecond)
		}
	})
	return func() map[string]bool {
		stop()
		writing.Wait()
		f.must(client.Flush(drive.Context(f.t)))
		return acknowledged
	}
}

func (f *fixture) electPreferred() error {
	results, err := f.own.Admin.ElectLeaders(drive.Context(f.t), kadm.ElectPreferredReplica, nil)
	for _, result := range results[topic] {
		err = errors.Join(err, result.Err)
	}
	return err
}

// The followers are always some milliseconds behind, so every change of leader has records to lose.
func TestPlannedChangesOfLeaderLoseNoRecordThatOnlyTheLeaderAcknowledged(t *testing.T) {
	f := start(t, harness.Options{Nodes: 4, Controllers: 1, Relayed: true})
	_, err := f.own.Admin.CreateTopic(drive.Context(t), 8, 3, nil, topic)
	f.must(err)
	f.impairReplication(harness.Impairment{Delay: 10 * time.Millisecond})
	finish := f.writeWithLeaderAck()
	for _, n := range f.Nodes()[:3] {
		f.await(n, topic, inSync)
		f.must(n.Restart())
		f.await(n, topic, inSync)
		drive.Eventually(t, func(context.Context) error { return f.electPreferred() })
		f.await(n, topic, balanced)
	}
	f.ottla(f.Node(1), "cluster drain 4")
	acknowledged := finish()

	f.checkReplicas()
	f.awaitCommitted()
	total := len(acknowledged)
	f.own.Scan(topic, func(r *kgo.Record) { delete(acknowledged, string(r.Value)) })
	if len(acknowledged) > 0 || total < 100 {
		t.Errorf("%d of %d records were lost or refused", len(acknowledged), total)
	}
}

// awaitCommitted waits until the high watermarks have passed all that was written.
func (f *fixture) awaitCommitted() {
	client := drive.Franz(f.t, f.Cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for index := range f.own.EndOffsets(topic) {
		last := &kgo.Record{Topic: topic, Partition: index, Value: []byte("last")}
		f.must(client.ProduceSync(drive.Context(f.t), last).FirstErr())
	}
}

func TestALeaderWhoseFollowersCannotCatchUpKeepsItsRecords(t *testing.T) {
	f := start(t, harness.Options{
		Nodes: 2, Controllers: 1, Relayed: true, Settings: map[string]string{"auto.leader.rebalance.enable": "false"},
	})
	f.own.CreateTopic(topic, 1, nil)
	preferred := f.Node(f.await(f.Node(1), topic, balanced)[0].Leader)
	f.must(preferred.Restart())
	leader := f.Node(f.await(preferred, topic, inSync)[0].Leader)
	f.impairReplication(harness.Impairment{Cut: true})
	client := f.leaderAckClient()
	f.must(client.ProduceSync(drive.Context(t), kgo.StringRecord("before the election")).FirstErr())

	if err := f.electPreferred(); !errors.Is(err, kerr.PreferredLeaderNotAvailable) {
		t.Errorf("the election of a replica that lacks a record gave %v", err)
	}
	f.must(client.ProduceSync(drive.Context(t), kgo.StringRecord("before the stop")).FirstErr())
	f.must(leader.Stop())
	f.Impair(nil)
	f.await(preferred, topic, func(p partition) bool { return p.Leader < 0 })

	f.must(leader.Start())
	f.checkReplicas()
	f.awaitCommitted()
	f.wantValues("before the election", "before the stop", "last")
}

func TestALeaderDoesNotResignToAFollowerThatIsCatchingUp(t *testing.T) {
	const lagTime, records = time.Second, 40
	f := start(t, harness.Options{Nodes: 3, Controllers: 1, Relayed: true, Settings: map[string]string{
		"replica.lag.time.max.ms": fmt.Sprint(lagTime.Milliseconds()), "replica.fetch.wait.max.ms": "100",
		"replica.fetch.max.bytes": "1", // one batch for each round trip
	}})
	f.own.CreateTopic(topic, 3, map[string]string{"min.insync.replicas": "2"})
	f.await(f.Node(1), topic, inSync)
	f.must(f.Node(2).Stop())
	f.must(f.Node(3).Stop())
	f.await(f.Node(1), topic, func(p partition) bool { return p.Leader == 1 && len(p.ISR) == 1 })
	client := f.leaderAckClient()
	for range 3 * records {
		f.must(client.ProduceSync(drive.Context(t), kgo.StringRecord("acknowledged")).FirstErr())
	}
	time.Sleep(lagTime)

	f.impairReplication(harness.Impairment{Delay: 25 * time.Millisecond})
	f.must(f.Node(3).Start())
	f.await(f.Node(1), topic, func(p partition) bool { return len(p.ISR) == 2 })
	f.awaitCommitted()
	kept := 0
	f.own.Scan(topic, func(r *kgo.Record) {
		if string(r.Value) == "acknowledged" {
			kept++
		}
	})
	if kept != 3*records {
		t.Errorf("%d of %d records are left", kept, 3*records)
	}
}

// Each record takes the follower a fetch of its own, and each fetch a second.
func TestALeaderThatStopsWithoutAQuorumLetsItsFollowerCatchUp(t *testing.T) {
	f := start(t, harness.Options{
		Nodes: 2, Controllers: 1, Relayed: true, Settings: map[string]string{"replica.fetch.max.bytes": "1"},
	})
	f.own.CreateTopic(topic, 1, nil)
	f.produce("replicated")
	replicas := f.await(f.Node(1), topic, balanced)[0].Replicas
	leader, follower, controller := f.Node(replicas[0]), f.Node(replicas[1]), f.Node(3)
	client, values := f.leaderAckClient(), []string{"replicated"}
	write := func() {
		values = append(values, strconv.Itoa(len(values)))
		f.must(client.ProduceSync(drive.Context(t), kgo.StringRecord(values[len(values)-1])).FirstErr())
	}
	write()
	f.must(controller.Stop())
	f.impairReplication(harness.Impairment{Delay: 500 * time.Millisecond})
	for range 7 {
		write()
	}
	f.must(leader.Stop())
	f.Impair(nil)

	f.must(controller.Start())
	f.await(follower, topic, ledWithout(leader))
	f.reconnect()
	f.wantValues(values...)
}
