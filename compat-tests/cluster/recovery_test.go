package cluster

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func TestKillingEveryNodeAtOnceLosesNothing(t *testing.T) {
	f := start(t, harness.Options{})
	f.own.CreateTopic(topic, 3, nil)
	w := f.own.StartWriter(topic, 0, 0)
	for range 5 {
		w.AwaitProgress()
		committed := f.own.EndOffsets(topic)
		f.commit(committed)
		f.must(f.KillAll())
		f.must(f.StartAll())
		f.wantCommitted(committed)
	}
	f.checkWritten(w)
}

func TestAnyOneDiskCanBeWiped(t *testing.T) {
	for name, crash := range map[string]func(*fixture, *harness.Node) error{
		"while the others run":  func(_ *fixture, n *harness.Node) error { return n.Kill() },
		"after all were killed": func(f *fixture, _ *harness.Node) error { return f.KillAll() },
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, harness.Options{})
			w := f.startWriting()
			for _, victim := range f.Nodes() {
				committed := f.own.EndOffsets(topic)
				f.commit(committed)
				f.must(crash(f, victim))
				f.must(victim.Wipe())
				f.must(f.StartAll())
				f.wantCommitted(committed)
				w.AwaitProgress()
				f.awaitVoters(1, 2, 3)
				f.await(victim, topic, inSync)
				f.await(victim, offsetsTopic, inSync)
			}
			f.checkWritten(w)
		})
	}
}

func TestPartitionWaitsForItsLastReplicasAndTheLogNamesThem(t *testing.T) {
	f := start(t, harness.Options{Controllers: 1})
	f.own.CreateTopic(topic, 1, nil)
	stale, controller := f.Node(1), f.Node(4)
	f.must(stale.Stop())
	f.own.Produce(&kgo.Record{Topic: topic, Value: []byte("only on 2 and 3")})
	f.must(errors.Join(f.Node(2).Kill(), f.Node(3).Kill(), stale.Start()))
	f.awaitLogged(controller, "have no leader until", "partitions=1", "[2 3]")
	f.await(stale, topic, func(p partition) bool { return p.Leader < 0 })
	f.awaitTotal(kafkaController+"offlinepartitionscount", 1)

	f.must(f.StartAll())
	f.checkReplicas()
	f.wantValues("only on 2 and 3")
}

func TestSurvivorOfALostMajorityRebuildsTheCluster(t *testing.T) {
	f := start(t, harness.Options{})
	w := f.startWriting()
	committed := f.own.EndOffsets(topic)
	f.commit(committed)
	w.Finish()
	survivor := f.Node(3)
	f.must(f.KillAll())
	f.must(errors.Join(f.Node(1).Wipe(), f.Node(2).Wipe()))

	binary, err := harness.OttlaBinary()
	f.must(err)
	output := drive.Run(t, exec.Command(binary, "recover-quorum", "--apply", survivor.ConfigFile()))
	if !strings.Contains(output, "Node 3 is now the only voter") {
		t.Fatalf("recover-quorum says:\n%s", output)
	}
	f.must(f.StartAll())
	f.awaitVoters(1, 2, 3)
	f.checkWritten(w)
	f.wantCommitted(committed)
	_, err = f.own.Admin.CreateTopic(drive.Context(t), 1, 3, nil, "after")
	f.must(err)
}

func TestUncleanElectionServesWhatIsLeft(t *testing.T) {
	f := start(t, harness.Options{Nodes: 2, Controllers: 1})
	f.own.CreateTopic(topic, 1, nil)
	f.own.Produce(&kgo.Record{Topic: topic, Value: []byte("on both")})
	stale, last := f.Node(1), f.Node(2)
	f.must(stale.Stop())
	f.own.Produce(&kgo.Record{Topic: topic, Value: []byte("lost")})
	f.must(errors.Join(last.Kill(), stale.Start()))
	f.await(stale, topic, func(p partition) bool { return p.Leader < 0 })

	elected, err := f.own.Admin.ElectLeaders(drive.Context(t), kadm.ElectLiveReplica, kadm.TopicsSet{topic: {0: {}}})
	f.must(errors.Join(err, elected[topic][0].Err))
	f.awaitTotal("kafka_controller_controllerstats_uncleanleaderelections_total", 1)
	f.own = drive.Connect(t, f.Cluster) // the old producer would find its last record missing
	f.own.Produce(&kgo.Record{Topic: topic, Value: []byte("after")})
	f.must(last.Start())
	f.checkReplicas()
	f.wantValues("on both", "after")
}
