package cluster

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const (
	replicaManager  = "kafka_server_replicamanager_"
	kafkaController = "kafka_controller_kafkacontroller_"
)

// Every node takes its turn, so the victim is also the controller once, and the coordinator once.
func TestKilledLeaderIsReplacedAndRejoinsWhileAGroupCarriesOn(t *testing.T) {
	f := start(t, harness.Options{})
	w := f.startWriting()
	r := f.startReading()
	generation := r.generation()
	for _, victim := range f.Nodes() {
		survivor := f.other(victim)
		before := f.await(survivor, topic, balanced)
		if !slices.ContainsFunc(before, func(p partition) bool { return p.Leader == victim.ID() }) {
			t.Fatalf("node %d leads none of %+v", victim.ID(), before)
		}
		f.await(survivor, offsetsTopic, balanced)
		f.must(victim.Kill())
		f.await(survivor, topic, ledWithout(victim))
		if victim.ID() == 1 {
			f.wantDescribedWithout(victim, f.tool(survivor, "topics --describe --topic "+topic))
		}
		f.awaitTotal(kafkaController+"activecontrollercount", 1)
		f.awaitTotal(kafkaController+"fencedbrokercount", 1)
		f.awaitTotal(kafkaController+"offlinepartitionscount", 0)
		f.awaitTotal(replicaManager+"underreplicatedpartitions", 3+50)
		w.AwaitProgress()
		r.awaitProgress()

		f.must(victim.Start())
		f.await(survivor, topic, inSync)
	}
	f.checkWritten(w)
	r.awaitProgress()
	if now := r.generation(); now != generation {
		t.Errorf("the group rebalanced, from generation %d to %d", generation, now)
	}
	f.awaitTotal(replicaManager+"underreplicatedpartitions", 0)
	f.awaitTotal(kafkaController+"preferredreplicaimbalancecount", 0)
	f.awaitTotal("kafka_controller_controllerstats_uncleanleaderelections_total", 0)
}

func (f *fixture) wantDescribedWithout(dead *harness.Node, output string) {
	f.t.Helper()
	rows := regexp.MustCompile(`Leader: (\d)\s+Replicas: \d,\d,\d\s+Isr: (\d,\d)\s`).FindAllStringSubmatch(output, -1)
	wrong := slices.ContainsFunc(rows, func(row []string) bool {
		return !strings.Contains(row[2], row[1]) || strings.Contains(row[2], fmt.Sprint(dead.ID()))
	})
	if len(rows) != 3 || wrong {
		f.t.Errorf("with node %d dead, kafka-topics says:\n%s", dead.ID(), output)
	}
}

func TestFrozenLeaderIsReplacedAndRejoins(t *testing.T) {
	f := start(t, harness.Options{})
	w := f.startWriting(kgo.ProduceRequestTimeout(time.Second), kgo.RequestTimeoutOverhead(time.Second))
	for _, victim := range f.Nodes() {
		survivor := f.other(victim)
		f.await(survivor, topic, inSync)
		f.must(victim.Pause())
		f.await(survivor, topic, ledWithout(victim))
		w.AwaitProgress()
		f.must(victim.Resume())
	}
	f.checkWritten(w)
}

func TestStoppingBrokerHandsOverBeforeItExits(t *testing.T) {
	f := start(t, harness.Options{})
	w := f.startWriting()
	for _, n := range f.Nodes() {
		f.await(n, topic, inSync)
		f.must(n.Stop())
		f.await(f.other(n), topic, ledWithout(n))
		w.AwaitProgress()
		f.must(n.Start())
	}
	f.checkWritten(w)
	for _, n := range f.Nodes() {
		if log := n.Log(); strings.Contains(log, "its process is gone") || strings.Contains(log, "unclean") {
			t.Errorf("node %d took a stop for a failure", n.ID())
		}
	}
}

func TestCutOffLeaderGivesUpWhatOnlyItHas(t *testing.T) {
	f := start(t, harness.Options{Relayed: true})
	f.own.CreateTopic(topic, 1, nil)
	f.own.Produce(&kgo.Record{Topic: topic, Value: []byte("committed")})
	old := f.Node(f.await(f.Node(1), topic, inSync)[0].Leader)
	hasty := drive.Franz(t, f.Cluster, kgo.DisableIdempotentWrite(), kgo.RequiredAcks(kgo.LeaderAck()))
	write := func(value string) {
		f.must(hasty.ProduceSync(drive.Context(t), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
	}
	write("replicated")
	f.checkReplicas()

	f.Impair(func(flow harness.Flow) harness.Impairment {
		betweenNodes := flow.From != harness.Clients && flow.To != harness.Clients
		return harness.Impairment{Cut: betweenNodes && (flow.From == old.ID() || flow.To == old.ID())}
	})
	write("doomed")
	f.await(f.other(old), topic, ledWithout(old))
	f.awaitLogged(old, "neither the controller nor any follower has been heard")
	f.own.Produce(&kgo.Record{Topic: topic, Value: []byte("next")})

	f.Impair(nil)
	f.awaitLogged(old, "truncating a replica", "from=3 to=2")
	f.checkReplicas()
	f.wantValues("committed", "replicated", "next")
}

func (f *fixture) wantValues(want ...string) {
	f.t.Helper()
	var got []string
	f.own.Scan(topic, func(r *kgo.Record) { got = append(got, string(r.Value)) })
	if !slices.Equal(got, want) {
		f.t.Errorf("the topic holds %q, want %q", got, want)
	}
}

// The follower's heartbeats go on, so it is the leader that notices, and not the controller.
func TestLaggingFollowerLeavesTheISRAndTooFewReplicasRefuseWrites(t *testing.T) {
	f := start(t, harness.Options{Relayed: true, Settings: map[string]string{"replica.lag.time.max.ms": "3000"}})
	f.own.CreateTopic(topic, 1, nil)
	replicas := f.await(f.Node(1), topic, balanced)[0].Replicas
	leader, laggard, last := f.Node(replicas[0]), f.Node(replicas[1]), f.Node(replicas[2])
	f.own.Produce(&kgo.Record{Topic: topic, Value: []byte("three copies")})

	f.Impair(func(flow harness.Flow) harness.Impairment {
		return harness.Impairment{Cut: flow == harness.Flow{From: leader.ID(), To: laggard.ID()}}
	})
	f.own.Produce(&kgo.Record{Topic: topic, Value: []byte("two copies")})
	f.await(leader, topic, ledWithout(laggard))
	f.awaitLogged(leader, "lagged for replica.lag.time.max.ms", fmt.Sprintf("followers=[%d]", laggard.ID()))
	f.awaitTotal(replicaManager+"isrshrinks_total", 1)
	f.awaitTotal(kafkaController+"fencedbrokercount", 0)

	f.must(last.Stop())
	f.awaitTotal(replicaManager+"underminisrpartitioncount", 1)
	once := drive.Franz(t, f.Cluster, kgo.DisableIdempotentWrite(), kgo.RecordRetries(0))
	err := once.ProduceSync(drive.Context(t), &kgo.Record{Topic: topic, Value: []byte("refused")}).FirstErr()
	if !errors.Is(err, kerr.NotEnoughReplicas) {
		t.Errorf("with one replica in sync, an acks=all write gave %v", err)
	}

	f.Impair(nil)
	f.await(leader, topic, ledWithout(last))
	f.own.Produce(&kgo.Record{Topic: topic, Value: []byte("two again")})
	f.awaitTotal(replicaManager+"isrexpands_total", 1)
	f.must(last.Start())
	f.checkReplicas()
	f.wantValues("three copies", "two copies", "two again")
}

func TestReturningBrokerDropsTopicsThatWereDeletedMeanwhile(t *testing.T) {
	f := start(t, harness.Options{})
	for _, name := range []string{topic, "gone"} {
		f.own.CreateTopic(name, 1, nil)
		f.own.Produce(&kgo.Record{Topic: name, Value: []byte("old")})
	}
	away := f.Node(3)
	f.must(away.Kill())
	f.await(f.Node(1), topic, ledWithout(away))
	deleted, err := f.own.Admin.DeleteTopics(drive.Context(t), topic, "gone")
	f.must(errors.Join(err, deleted.Error()))
	f.own = drive.Connect(t, f.Cluster) // a client does not follow a name to another topic
	f.own.CreateTopic(topic, 1, nil)
	f.own.Produce(&kgo.Record{Topic: topic, Value: []byte("new")})

	f.must(away.Start())
	f.checkReplicas()
	f.wantValues("new")
	if left := f.segments(away.ID(), "gone", 0); len(left) > 0 {
		t.Errorf("the deleted topic still has %d bytes", len(left))
	}
}
