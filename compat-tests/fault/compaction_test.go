package fault

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const accounts = "accounts"

// A table is a topic of one partition, on brokers 1 and 2 of three, that is compacted all the time.
type table struct {
	*drive.Client
	t       *testing.T
	cluster *harness.Cluster
}

func newTable(t *testing.T) *table {
	cluster := harness.Start(t, harness.Options{Nodes: 3, Settings: map[string]string{
		"log.cleaner.backoff.ms": "50", "producer.id.expiration.ms": "500", "replica.fetch.max.bytes": "1",
	}})
	a := &table{drive.Connect(t, cluster), t, cluster}
	a.CreateTopic(accounts, 1, map[string]string{
		"cleanup.policy": "compact", "segment.ms": "50", "delete.retention.ms": "1", "min.cleanable.dirty.ratio": "0",
	})
	a.moveTo(1)
	a.moveTo(1, 2)
	return a
}

func (a *table) put(key string, value []byte) {
	a.Produce(&kgo.Record{Topic: accounts, Key: []byte(key), Value: value})
}

func (a *table) startMove(replicas ...int32) {
	a.t.Helper()
	drive.Eventually(a.t, func(ctx context.Context) error {
		answers, err := a.Admin.AlterPartitionAssignments(ctx, kadm.AlterPartitionAssignmentsReq{accounts: {0: replicas}})
		return errors.Join(err, answers.Error())
	})
}

func (a *table) moveTo(replicas ...int32) {
	a.t.Helper()
	a.startMove(replicas...)
	drive.Eventually(a.t, func(ctx context.Context) error {
		listed, err := a.Admin.Metadata(ctx, accounts)
		p := listed.Topics[accounts].Partitions[0]
		if err != nil || !slices.Equal(p.Replicas, replicas) || len(p.ISR) < len(replicas) {
			return errors.Join(fmt.Errorf("the partition is %+v", p), err)
		}
		return nil
	})
}

// stored returns a node's segments. One that compaction has just replaced is left out.
func (a *table) stored(id int32) (all []byte) {
	paths, err := filepath.Glob(filepath.Join(a.cluster.Node(id).DataDir(), accounts+"-0", "*.log"))
	drive.Must(a.t, err)
	for _, path := range paths {
		segment, _ := os.ReadFile(path)
		all = append(all, segment...)
	}
	return all
}

// compactAway keeps segments rolling until a node no longer has something.
func (a *table) compactAway(id int32, has func(stored []byte) bool) {
	a.t.Helper()
	drive.Eventually(a.t, func(context.Context) error {
		a.put("filler", []byte("filler"))
		if has(a.stored(id)) {
			return fmt.Errorf("node %d has not compacted it away", id)
		}
		return nil
	})
}

func text(s string) func([]byte) bool {
	return func(stored []byte) bool { return bytes.Contains(stored, []byte(s)) }
}

func anyTransaction(stored []byte) bool {
	const transactional, lengthEnd = 0x10, 12
	for b := new(kmsg.RecordBatch); b.ReadFrom(stored) == nil; stored = stored[lengthEnd+b.Length:] {
		if b.Attributes&transactional != 0 {
			return true
		}
	}
	return false
}

func TestAReplicaThatMissedATombstoneDoesNotBringTheValueBack(t *testing.T) {
	ottlaOnly(t)
	deleteAlice := func(a *table) {
		a.put("alice", nil)
		a.compactAway(1, text("alice"))
	}
	for name, miss := range map[string]func(a *table, away *harness.Node){
		"moved away and back, and started without a leader": func(a *table, away *harness.Node) {
			a.moveTo(1)
			deleteAlice(a)
			a.startMove(1, 2)
			drive.Must(a.t, a.cluster.Node(1).Kill())
			drive.Must(a.t, away.Start())
			drive.Must(a.t, a.cluster.Node(1).Start())
		},
		"restored from a backup": func(a *table, away *harness.Node) {
			dir, backup := filepath.Join(away.DataDir(), accounts+"-0"), a.t.TempDir()
			drive.Must(a.t, os.CopyFS(backup, os.DirFS(dir)))
			drive.Must(a.t, away.Start())
			deleteAlice(a)
			drive.Must(a.t, errors.Join(away.Stop(), os.RemoveAll(dir), os.CopyFS(dir, os.DirFS(backup))))
			drive.Must(a.t, away.Start())
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := newTable(t)
			a.put("alice", []byte("deleted"))
			drive.Must(t, a.cluster.Node(2).Stop())
			miss(a, a.cluster.Node(2))
			a.moveTo(2)
			a.Scan(accounts, func(r *kgo.Record) {
				if string(r.Key) == "alice" {
					t.Errorf("offset %d has the value %q", r.Offset, r.Value)
				}
			})
		})
	}
}

func TestACopyThatChangesLeaderIsNotLeftWithAnOpenTransaction(t *testing.T) {
	ottlaOnly(t)
	a := newTable(t)
	a.put("filler", []byte("filler")) // the header of an epoch's first batch is never removed
	producer := drive.Franz(t, a.cluster, kgo.TransactionalID("teller"), kgo.ProducerBatchCompression(kgo.NoCompression()))
	drive.Must(t, producer.BeginTransaction())
	first := &kgo.Record{Topic: accounts, Key: []byte("alice"), Value: bytes.Repeat([]byte("first"), 2000)}
	drive.Must(t, producer.ProduceSync(drive.Context(t), first).FirstErr())
	drive.Must(t, producer.EndTransaction(drive.Context(t), kgo.TryCommit))
	a.awaitStable()

	// Node 1 compacts past the marker and then stops compacting, so only node 2 removes the transaction.
	for _, value := range []string{"early", "later"} {
		a.put("filler", []byte(value))
		a.compactAway(1, text(value))
	}
	a.cluster.Node(1).Configure(map[string]string{"log.cleaner.enable": "false"})
	drive.Must(t, a.cluster.Node(1).Restart())
	drive.Eventually(t, func(ctx context.Context) error {
		_, err := a.Admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, kadm.TopicsSet{accounts: {0: {}}})
		if listed, _ := a.Admin.Metadata(ctx, accounts); listed.Topics[accounts].Partitions[0].Leader != 1 {
			return errors.Join(errors.New("node 1 does not lead"), err)
		}
		return nil
	})
	a.put("alice", []byte("second"))
	a.compactAway(2, anyTransaction)

	throttle := func(replicas string) {
		_, err := a.Admin.AlterTopicConfigs(drive.Context(t),
			[]kadm.AlterConfig{{Name: "follower.replication.throttled.replicas", Value: &replicas}}, accounts)
		drive.Must(t, err)
	}
	_, err := a.Admin.AlterBrokerConfigs(drive.Context(t),
		[]kadm.AlterConfig{{Name: "follower.replication.throttled.rate", Value: new("100")}})
	drive.Must(t, err)
	throttle("*")
	a.startMove(1, 2, 3)
	drive.Eventually(t, func(context.Context) error {
		if !text("first")(a.stored(3)) {
			return errors.New("node 3 has not copied the transaction's record")
		}
		return nil
	})
	drive.Must(t, a.cluster.Node(1).Stop())
	throttle("")
	a.moveTo(3)
	a.awaitStable()
}

// awaitStable waits until read_committed consumers can read to the end.
func (a *table) awaitStable() {
	a.t.Helper()
	end := a.EndOffsets(accounts)[0]
	drive.Eventually(a.t, func(ctx context.Context) error {
		listed, err := a.Admin.ListCommittedOffsets(ctx, accounts)
		if stable := listed[accounts][0].Offset; err != nil || stable < end {
			return errors.Join(fmt.Errorf("the last stable offset is %d, and the end %d", stable, end), err)
		}
		return nil
	})
}
