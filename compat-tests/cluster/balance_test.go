package cluster

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// ottla runs a client command of the real binary against a broker.
func (f *fixture) ottla(n *harness.Node, line string) string {
	f.t.Helper()
	binary, err := harness.OttlaBinary()
	f.must(err)
	args := append(strings.Fields(line), "-b", n.Addr(), "--timeout", drive.Patience.String())
	return drive.Run(f.t, exec.Command(binary, args...))
}

func (f *fixture) setRate(bytesPerSecond string) {
	f.t.Helper()
	answers, err := f.own.Admin.AlterBrokerConfigs(drive.Context(f.t),
		[]kadm.AlterConfig{{Name: "ottla.balance.bytes.per.second", Value: &bytesPerSecond}})
	f.must(err)
	f.must(answers[0].Err)
}

// awaitEven waits until every partition has three replicas in sync, and until the brokers have them
// all, each within 10% of an even share of the replicas and of the leaders.
func (f *fixture) awaitEven(brokers ...int32) {
	f.t.Helper()
	drive.Eventually(f.t, func(ctx context.Context) error {
		resp, err := ask[*kmsg.MetadataResponse](ctx, f.Node(brokers[0]), &kmsg.MetadataRequest{})
		if err != nil {
			return err
		}
		partitions, replicas, leaders := 0, map[int32]int{}, map[int32]int{}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				elsewhere := slices.ContainsFunc(p.Replicas, func(id int32) bool { return !slices.Contains(brokers, id) })
				if len(p.Replicas) != 3 || !inSync(p) || elsewhere {
					return fmt.Errorf("%s-%d has the replicas %v and the ISR %v", *t.Topic, p.Partition, p.Replicas, p.ISR)
				}
				partitions++
				leaders[p.Leader]++
				for _, id := range p.Replicas {
					replicas[id]++
				}
			}
		}
		share := float64(partitions) / float64(len(brokers))
		for _, id := range brokers {
			if math.Abs(float64(leaders[id])/share-1) > 0.1 || math.Abs(float64(replicas[id])/(3*share)-1) > 0.1 || share == 0 {
				return fmt.Errorf("the brokers have the replicas %v and the leaders %v", replicas, leaders)
			}
		}
		return nil
	})
}

func TestClusterBalancesNewBrokersDrainsOneAndRebuildsADeadVoter(t *testing.T) {
	f := start(t, harness.Options{Settings: map[string]string{
		"ottla.balance.delay.ms": "1000", "ottla.balance.rebuild.delay.ms": "2000",
		"leader.imbalance.check.interval.seconds": "1",
	}})
	f.own.CreateTopic(topic, 60, nil)
	w := f.own.StartWriter(topic, 0, 10*trickle)
	w.AwaitProgress()

	for range 2 {
		_, err := f.AddNode(harness.Broker, nil)
		f.must(err)
	}
	f.awaitEven(1, 2, 3, 4, 5)
	w.AwaitProgress()

	// At this rate a broker starts no more copies after its first fetch, so the drain cannot end.
	f.setRate("1")
	f.ottla(f.Node(1), "cluster drain 5 --no-wait")
	drive.Eventually(t, func(context.Context) error {
		var moves int64
		for _, voter := range f.Nodes()[:3] {
			moves += f.metric(voter, `ottla_balance_moves{reason="drain"}`)
		}
		if moves == 0 {
			return errors.New("the metrics show no move")
		}
		return nil
	})
	f.setRate("0")
	if said := f.ottla(f.Node(5), "cluster drain 5"); !strings.Contains(said, "Drained broker 5.") {
		t.Fatalf("the drain said:\n%s", said)
	}
	f.awaitEven(1, 2, 3, 4)
	w.AwaitProgress()

	// The victim is the active controller, so its successor must know of the drain.
	victim := f.Node(int32(f.metric(f.Node(4), "kafka_server_raftmetrics_current_leader")))
	f.must(victim.Kill())
	survivors := slices.DeleteFunc([]int32{1, 2, 3, 4}, func(id int32) bool { return id == victim.ID() })
	f.awaitEven(survivors...)
	w.AwaitProgress()
	f.own.CheckWritten(w)
	f.awaitTotal("ottla_balance_draining_brokers", 1)

	for _, reason := range []string{"evening out the brokers' replicas", "is being drained", "broker is gone"} {
		if !slices.ContainsFunc(f.Nodes(), func(n *harness.Node) bool { return strings.Contains(n.Log(), reason) }) {
			t.Errorf("no node has logged a move with the reason %q", reason)
		}
	}
}
