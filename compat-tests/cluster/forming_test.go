package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func TestDefaultSingleNodeGrowsToThreeVotersAndCanThenBeLost(t *testing.T) {
	t.Parallel()
	cluster, err := harness.Prepare(harness.Options{Product: harness.Ottla, Nodes: 3})
	drive.Must(t, err)
	harness.CloseAfter(t, cluster)
	f := &fixture{Cluster: cluster, t: t, own: drive.Connect(t, cluster)}
	var voters []string
	for _, n := range f.Nodes() {
		voters = append(voters, fmt.Sprintf("%d@%s", n.ID(), n.ControllerAddr()))
	}
	original := f.Node(1)
	original.Configure(map[string]string{
		"node.id": "", "process.roles": "", "controller.listener.names": "", "controller.quorum.voters": "",
		"listeners": "PLAINTEXT://" + original.Addr(),
	})
	f.must(original.Start())
	_, err = f.own.Admin.CreateTopic(drive.Context(t), 3, -1, nil, topic)
	f.must(err)
	w := f.own.StartWriter(topic, 0, trickle)
	w.AwaitProgress()
	committed := f.own.EndOffsets(topic)
	f.commit(committed)

	original.Configure(map[string]string{
		"node.id": "1", "controller.quorum.voters": strings.Join(voters, ","),
		"listeners": fmt.Sprintf("PLAINTEXT://%s,CONTROLLER://%s", original.Addr(), original.ControllerAddr()),
	})
	f.must(original.Restart())
	f.must(f.StartAll())
	f.awaitVoters(1, 2, 3)

	plan := filepath.Join(t.TempDir(), "plan.json")
	f.must(os.WriteFile(plan, []byte(`{"version": 1, "partitions": [
		{"topic": "orders", "partition": 0, "replicas": [1, 2, 3]},
		{"topic": "orders", "partition": 1, "replicas": [2, 3, 1]},
		{"topic": "orders", "partition": 2, "replicas": [3, 1, 2]}]}`), 0o644))
	f.tool(original, "reassign-partitions --execute --reassignment-json-file "+plan)
	threeInSync := func(p partition) bool { return len(p.ISR) == 3 }
	f.await(original, topic, threeInSync)
	f.await(original, offsetsTopic, threeInSync) // nobody asked for this one

	f.must(errors.Join(original.Kill(), original.Wipe()))
	w.AwaitProgress()
	f.wantCommitted(committed)
	f.own.CheckWritten(w)
}

func TestNewBrokerJoinsByStartingWithTheQuorumsAddress(t *testing.T) {
	f := start(t, harness.Options{NodeSettings: map[int32]map[string]string{
		1: {"broker.rack": "east"}, 2: {"broker.rack": "east"}, 3: {"broker.rack": "west"},
	}})
	_, err := f.own.Admin.CreateTopic(drive.Context(t), 1, 4, nil, "too-wide")
	if !errors.Is(err, kerr.InvalidReplicationFactor) {
		t.Errorf("four replicas on three brokers gave %v", err)
	}
	newcomer, err := f.AddNode(harness.Broker, map[string]string{
		"broker.rack": "west", "process.roles": "", "controller.quorum.voters": "",
		"controller.quorum.bootstrap.servers": f.Node(2).ControllerAddr(),
	})
	f.must(err)
	f.awaitVoters(1, 2, 3)

	_, err = f.own.Admin.CreateTopic(drive.Context(t), 8, 2, nil, topic)
	f.must(err)
	leads, holds := map[int32]int{}, map[int32]int{}
	for _, p := range f.await(newcomer, topic, balanced) {
		if slices.Min(p.Replicas) > 2 || slices.Max(p.Replicas) < 3 {
			t.Errorf("the replicas %v are in one rack", p.Replicas)
		}
		leads[p.Leader]++
		holds[p.Replicas[0]]++
		holds[p.Replicas[1]]++
	}
	if got := fmt.Sprint(leads, holds); got != "map[1:2 2:2 3:2 4:2] map[1:4 2:4 3:4 4:4]" {
		t.Errorf("leaders and replicas by broker: %s", got)
	}

	// It has learned of the other voters, so it does not depend on the one that it was given.
	w := f.own.StartWriter(topic, 0, trickle)
	f.must(f.Node(2).Kill())
	f.await(newcomer, topic, ledWithout(f.Node(2)))
	w.AwaitProgress()
	f.must(f.Node(2).Start())
	f.checkWritten(w)
}

// kafkaSamples are the settings of Kafka's sample files for brokers and controllers, but for those
// that place a node, and with three replicas where the samples have one.
func kafkaSamples() map[string]string {
	return map[string]string{
		"listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL," +
			"SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL",
		"inter.broker.listener.name":                       "PLAINTEXT",
		"num.network.threads":                              "3",
		"num.io.threads":                                   "8",
		"socket.send.buffer.bytes":                         "102400",
		"socket.receive.buffer.bytes":                      "102400",
		"socket.request.max.bytes":                         "104857600",
		"num.partitions":                                   "1",
		"num.recovery.threads.per.data.dir":                "1",
		"offsets.topic.replication.factor":                 "3",
		"share.coordinator.state.topic.replication.factor": "3",
		"share.coordinator.state.topic.min.isr":            "2",
		"transaction.state.log.replication.factor":         "3",
		"transaction.state.log.min.isr":                    "2",
		"log.retention.hours":                              "168",
		"log.segment.bytes":                                "1073741824",
		"log.retention.check.interval.ms":                  "300000",
	}
}

func TestSeparateControllersFailOverAndBrokersServeWithoutThem(t *testing.T) {
	f := start(t, harness.Options{Controllers: 3, Settings: kafkaSamples()})
	w := f.startWriting()
	r := f.startReading()
	broker, controllers := f.Node(1), f.Nodes()[3:]
	before := f.await(broker, topic, balanced)
	active := func() *harness.Node {
		return f.Node(int32(f.metric(broker, "kafka_server_raftmetrics_current_leader")))
	}

	first := active()
	f.must(first.Kill())
	_, err := f.own.Admin.CreateTopic(drive.Context(t), 1, -1, nil, "two-controllers")
	f.must(err)
	f.await(broker, "two-controllers", func(p partition) bool { return len(p.ISR) == 3 })

	second := active()
	f.must(second.Kill())
	f.awaitLogged(broker, "quorum has no leader", "needed=2", first.ControllerAddr(), second.ControllerAddr())
	f.own.Admin.SetTimeoutMillis(1000)
	_, err = f.own.Admin.CreateTopic(drive.Context(t), 1, -1, nil, "no-quorum")
	if !errors.Is(err, kerr.RequestTimedOut) {
		t.Errorf("without a quorum, creating a topic gave %v", err)
	}
	for _, n := range controllers {
		f.must(n.Kill())
	}
	time.Sleep(8 * time.Second) // longer than a broker's session, and than any lease
	w.AwaitProgress()
	r.awaitProgress()

	f.must(f.StartAll())
	f.awaitTotal(kafkaController+"activebrokercount", 3)
	f.checkWritten(w)
	if after := f.await(broker, topic, balanced); fmt.Sprint(after) != fmt.Sprint(before) {
		t.Errorf("the partitions changed from %+v to %+v", before, after)
	}
}
