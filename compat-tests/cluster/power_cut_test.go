package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const powerCutVolumeBytes = 512 << 20

// A poweredFixture has each node's data on a volume of its own.
type poweredFixture struct {
	*fixture
	volumes map[int32]*harness.Volume
}

func startOnVolumes(t *testing.T, nodes int, settings map[string]string) *poweredFixture {
	t.Parallel()
	volumes, dirs := map[int32]*harness.Volume{}, map[int32]map[string]string{}
	for id := int32(1); id <= int32(nodes); id++ {
		volumes[id] = harness.MountVolumeOf(t, powerCutVolumeBytes)
		dirs[id] = map[string]string{"log.dirs": volumes[id].Dir()}
	}
	return &poweredFixture{startAlone(t, harness.Options{Nodes: nodes, Settings: settings, NodeSettings: dirs}), volumes}
}

// cutPower kills every node and starts it from what its disk had, except that the lost ones get new disks.
func (f *poweredFixture) cutPower(lost ...int32) {
	f.must(f.KillAll())
	for id, volume := range f.volumes {
		if slices.Contains(lost, id) {
			f.volumes[id] = harness.MountVolumeOf(f.t, powerCutVolumeBytes)
		} else {
			f.volumes[id] = volume.AfterPowerCut()
		}
		f.Node(id).Configure(map[string]string{"log.dirs": f.volumes[id].Dir()})
	}
	f.t.Cleanup(func() { f.must(f.KillAll()) }) // before those volumes go
	f.must(f.StartAll())
}

// transact writes one record to a topic in a transaction.
func (f *fixture) transact(name, value string, outcome kgo.TransactionEndTry) {
	f.t.Helper()
	client := drive.Franz(f.t, f.Cluster, kgo.TransactionalID(value), kgo.DefaultProduceTopic(name))
	defer client.Close()
	ctx := drive.Context(f.t)
	f.must(client.BeginTransaction())
	f.must(client.ProduceSync(ctx, kgo.StringRecord(value)).FirstErr())
	f.must(client.EndTransaction(ctx, outcome))
}

// wantCommittedValues reads a topic of one partition from its start, until it has as many values.
func (f *fixture) wantCommittedValues(name string, want ...string) {
	f.t.Helper()
	client := drive.Franz(f.t, f.Cluster, kgo.ConsumeTopics(name), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer client.Close()
	var got []string
	for ctx := drive.Context(f.t); len(got) < len(want) && ctx.Err() == nil; {
		for r := range client.PollFetches(ctx).RecordsAll() {
			got = append(got, string(r.Value))
		}
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("%s has the committed values %q, want %q", name, got, want)
	}
}

func TestAPowerCutOfEveryMachineTakesNothingThatWasAcknowledged(t *testing.T) {
	for name, c := range map[string]struct {
		nodes int
		lost  []int32
	}{
		"one node":                    {nodes: 1},
		"three nodes":                 {nodes: 3},
		"three nodes and a lost disk": {nodes: 3, lost: []int32{2}},
	} {
		t.Run(name, func(t *testing.T) {
			const ledger = "ledger"
			f := startOnVolumes(t, c.nodes, nil)
			f.own.CreateTopic(ledger, 1, nil)
			f.own.CreateTopic(topic, 40, nil) // enough for a sync of the whole volume
			w := f.own.StartWriter(topic, 0, trickle)
			var committed []string
			for round := range int64(2) {
				w.AwaitProgress()
				committed = append(committed, fmt.Sprint("committed in round ", round))
				f.transact(ledger, fmt.Sprint("aborted in round ", round), kgo.TryAbort)
				f.transact(ledger, last(committed), kgo.TryCommit)
				offsets := map[int32]int64{0: round + 1, 1: round + 2}
				f.commit(offsets)

				f.cutPower(c.lost...) // while the writer goes on
				f.own.AwaitInSync()
				f.wantCommitted(offsets)
				f.wantCommittedValues(ledger, committed...)
				if round == 0 && len(c.lost) > 0 {
					f.awaitVoters(1, 2, 3)
				}
			}
			w.AwaitProgress()
			t.Logf("%d acknowledged records survived", f.own.CheckWritten(w))
			if !strings.Contains(f.Logs(), "replayed records from the journal") {
				t.Error("no segment had lost anything, so this was no power cut")
			}
		})
	}
}

func last(values []string) string { return values[len(values)-1] }

// This also proves that the test's power cut really loses what was not synced.
func TestAPowerCutTakesTheRecordsOfATopicWithMemoryDurability(t *testing.T) {
	const records, fleeting = 500, "fleeting"
	f := startOnVolumes(t, 1, nil)
	f.own.CreateTopic(topic, 1, nil)
	f.own.CreateTopic(fleeting, 1, map[string]string{"ottla.durability": "memory"})
	for _, name := range []string{topic, fleeting} {
		for range records {
			f.own.Produce(&kgo.Record{Topic: name, Value: []byte("value")})
		}
	}
	f.cutPower()
	drive.Eventually(t, func(context.Context) error {
		if onDisk, inMemory := f.own.Written(topic), f.own.Written(fleeting); onDisk != records || inMemory == records {
			return fmt.Errorf("of %d records each, %d are left on disk and %d in memory", records, onDisk, inMemory)
		}
		return nil
	})
}
