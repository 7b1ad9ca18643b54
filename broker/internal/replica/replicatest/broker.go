// Package replicatest runs one broker's replicas on a disk in memory, for tests in which the test itself
// acts as the controller. Call [Start] inside a synctest bubble.
package replicatest

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/metacache"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/store"
	"github.com/ottla-dev/ottla/protocol"
	"github.com/ottla-dev/ottla/protocol/record"
)

// Topic is the one topic that a Broker starts with.
const Topic = "orders"

// TopicID is its id.
func TopicID() protocol.TopicID { return protocol.TopicID{1} }

// A Broker is broker 1 of a cluster of three, all in their first broker epoch, which is 1.
type Broker struct {
	*replica.Manager
	*metacache.Cache
	Disk *vfs.Mem
	Logs *store.Store
	t    *testing.T

	Journal          testkit.LogBuffer
	AskedToReinstate atomic.Bool

	mu           sync.Mutex
	answer       error
	cutOff       time.Time
	proposals    [][]int32
	successors   []int32
	resigned     []bool
	mostResigned int
	offered      []byte
	refusal      error
}

// Start returns a broker that leads the given number of partitions of Topic, each with replicas 1,
// 2 and 3 in sync and a minimum of 2.
func Start(t *testing.T, partitions int32, settings map[string]string) *Broker {
	t.Helper()
	b := &Broker{Disk: vfs.NewMem(1), t: t}
	logger := slog.New(slog.NewTextHandler(&b.Journal, nil))
	cfg, _, err := config.New(settings)
	b.check(err)
	dirs, err := store.OpenDirs(b.Disk.Mount(), cfg.LogDirs, cfg.NodeID)
	b.check(err)
	b.check(dirs.Adopt("cluster"))
	b.Logs, err = store.Open(dirs, store.Options{
		Config:       cfg,
		Logger:       logger,
		OnOffline:    func(l *log.Log) { b.LogChanged(l) },
		OnMoved:      func(l *log.Log) { b.LogChanged(l) },
		OnDirChanged: func(dir string) { b.DirChanged(dir) },
	})
	b.check(err)
	b.Cache = metacache.New(cfg)
	b.Manager = replica.New(replica.Options{
		Metadata: b.Cache, Logger: logger, Logs: b.Logs, Controller: b,
		FetchFromLeader: b.FetchCommitted, FetchFromReplica: b.FetchCommitted,
	})
	t.Cleanup(func() {
		b.Close()
		_ = b.Logs.Close(-1)                                     // fails if the test broke the disk
		if err := dirs.Close(); !errors.Is(err, vfs.ErrKilled) { // as after a power cut
			b.check(err)
		}
	})

	records := []metadata.Record{
		&metadata.CreateCluster{ClusterID: "cluster", Level: format.MinLevel},
		&metadata.CreateTopic{Name: Topic, ID: TopicID()},
	}
	all := []int32{1, 2, 3}
	for _, id := range all {
		records = append(records, &metadata.PutBroker{Broker: metadata.Broker{ID: id}})
	}
	for index := range partitions {
		state := metadata.Partition{Leader: 1, Replicas: all, ISR: all, MinISR: 2}
		records = append(records, &metadata.PutPartition{TopicID: TopicID(), Index: index, Partition: state})
	}
	b.Commit(records...)
	return b
}

func (b *Broker) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

// Commit applies one entry of metadata, and lets the broker do all that follows from it.
func (b *Broker) Commit(records ...metadata.Record) {
	b.t.Helper()
	image, err := b.Image().Apply(b.Image().Index()+1, records)
	b.check(err)
	b.Apply(image)
	synctest.Wait()
}

// Change commits a new state of partition 0.
func (b *Broker) Change(change func(*metadata.Partition)) {
	b.t.Helper()
	state := *b.Image().TopicByID(TopicID()).Partition(0)
	state.Epoch++
	change(&state)
	b.Commit(&metadata.PutPartition{TopicID: TopicID(), Partition: state})
}

// SetISR commits a new ISR of partition 0.
func (b *Broker) SetISR(isr ...int32) {
	b.Change(func(p *metadata.Partition) { p.ISR = isr })
}

// Elect commits a new leader of partition 0.
func (b *Broker) Elect(leader int32) {
	b.Change(func(p *metadata.Partition) { p.Leader, p.LeaderEpoch = leader, p.LeaderEpoch+1 })
}

// Replica returns the replica of a partition of Topic.
func (b *Broker) Replica(index int32) *replica.Partition { return b.Find(TopicID(), index) }

// Batch returns a batch of one record whose value has the given size.
func Batch(size int) record.Batch {
	var builder record.Builder
	builder.Add(time.Now().UnixMilli(), []byte("key"), make([]byte, size))
	return builder.Build()
}

// Append writes one record with acks=all, and returns what its producer would wait for.
func (b *Broker) Append(index int32) replica.PendingWrite {
	b.t.Helper()
	written, err := b.Replica(index).Append(Batch(100), replica.AnyEpoch, replica.AcksAll, time.Now())
	b.check(err)
	return written.Pending
}

// Transact opens a producer's first transaction with one record.
func (b *Broker) Transact(index int32, producerID int64) {
	b.t.Helper()
	guard, err := b.Replica(index).StartVerification(log.VerificationRequest{ProducerID: producerID})
	b.check(err)
	builder := record.Builder{Producer: &record.Producer{ID: producerID, Transactional: true}}
	builder.Add(time.Now().UnixMilli(), nil, nil)
	_, err = b.Replica(index).AppendGuarded(builder.Build(), guard, replica.AnyEpoch, replica.AcksAll, time.Now())
	b.check(err)
}

// Abort appends the marker that aborts the transaction which Transact opened.
func (b *Broker) Abort(index int32, producerID int64) replica.PendingWrite {
	b.t.Helper()
	marker := record.Marker{Commit: false}.Batch(producerID, 0, time.Now().UnixMilli())
	const bumpsEpoch = false
	written, err := b.Replica(index).AppendMarker(marker, bumpsEpoch, replica.AnyEpoch, time.Now())
	b.check(err)
	return written.Pending
}

// Answer sets what the controller says to each ISR proposal from now on.
func (b *Broker) Answer(answer error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.answer = answer
}

// Offer sets what other brokers answer from now on, when they are asked for batches to patch a log.
func (b *Broker) Offer(batches []byte, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.offered, b.refusal = batches, err
}

// FetchCommitted is a [replica.FetchBatches] that answers with what was offered.
func (b *Broker) FetchCommitted(context.Context, *metadata.Broker, log.ID, int64) ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.offered, b.refusal
}

// CutOff ends the contact with the controller.
func (b *Broker) CutOff() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cutOff = time.Now()
}

// Requests returns the ISRs proposed since the last call. resigned has true for each call of Resign, and
// false for each call of Withdraw. A request that was repeated shows once.
func (b *Broker) Requests() (proposals [][]int32, resigned []bool) {
	time.Sleep(20 * time.Millisecond) // resignations are gathered for a moment
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	proposals, resigned = slices.CompactFunc(b.proposals, slices.Equal), slices.Compact(b.resigned)
	b.proposals, b.resigned = nil, nil
	return proposals, resigned
}

// Successors returns the brokers to which partitions were to be handed over, so far.
func (b *Broker) Successors() []int32 {
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.successors)
}

// MostResigned is the most partitions that one call of Resign or Withdraw has named.
func (b *Broker) MostResigned() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.mostResigned
}

// AlterPartition implements [replica.Controller].
func (b *Broker) AlterPartition(_ context.Context, changes []controller.ISRChange) ([]error, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, change := range changes {
		var isr []int32
		for _, member := range change.ISR {
			isr = append(isr, member.ID)
		}
		b.proposals = append(b.proposals, isr)
		if change.Successor != nil {
			b.successors = append(b.successors, *change.Successor)
		}
	}
	return slices.Repeat([]error{b.answer}, len(changes)), nil
}

// Resign implements [replica.Controller].
func (b *Broker) Resign(_ context.Context, partitions []controller.PartitionID) (uint64, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.resigned, b.mostResigned = append(b.resigned, true), max(b.mostResigned, len(partitions))
	return 0, nil
}

// Withdraw implements [replica.Controller].
func (b *Broker) Withdraw(_ context.Context, partitions []controller.PartitionID) (uint64, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.resigned, b.mostResigned = append(b.resigned, false), max(b.mostResigned, len(partitions))
	return 0, nil
}

// Reinstate implements [replica.Controller].
func (b *Broker) Reinstate(context.Context, []controller.PartitionID) (uint64, error) {
	b.AskedToReinstate.Store(true)
	return 0, nil
}

// Deposed implements [replica.Controller].
func (b *Broker) Deposed() bool { return false }

// LastContact implements [replica.Controller].
func (b *Broker) LastContact() time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cutOff.IsZero() {
		return time.Now()
	}
	return b.cutOff
}
