package bench

import (
	"context"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

var (
	scenarioNames = flag.String("scenarios", "kill,kill-controller,restart,freeze,kill-3000", "the faults to measure")
	tries         = flag.Int("tries", 5, "how many times to cause each fault")
	calm          = flag.Duration("calm", 5*time.Second, "how long nothing changes before each fault")
)

const failoverTopic = "paced"

// A subject is a product with its settings.
type subject struct {
	name     string
	product  harness.Product
	settings map[string]string
	skips    []string // scenarios
}

func subjects() []subject {
	return []subject{
		{name: "ottla", product: harness.Ottla},
		{name: "kafka", product: harness.Kafka44},
		{name: "kafka-tuned", product: harness.Kafka44, settings: map[string]string{
			"broker.session.timeout.ms":          "1000",
			"broker.heartbeat.interval.ms":       "200",
			"controller.quorum.fetch.timeout.ms": "1000",
		}, skips: []string{"restart", "kill-3000"}}, // no timer runs out in the first; the second is long
	}
}

// A scenario is a fault, and how it is undone once it has been measured.
type scenario struct {
	name           string
	partitions     int
	requestTimeout time.Duration // zero for each client's default
	inject         func(a *arena, try int) (undo func() error)
}

func scenarios() []scenario {
	kill := func(a *arena, victim *harness.Node) func() error {
		drive.Must(a.b, victim.Kill())
		return victim.Start
	}
	return []scenario{
		{"kill", 12, 0, func(a *arena, try int) func() error { return kill(a, a.victim(int32(1+try%2))) }},
		{"kill-controller", 12, 0, func(a *arena, _ int) func() error { return kill(a, a.victim(0)) }},
		{"restart", 12, 0, func(a *arena, _ int) func() error {
			for _, n := range a.cluster.Nodes() {
				drive.Must(a.b, n.Restart())
				a.awaitEverywhere(inSync)
			}
			return func() error { return nil }
		}},
		// From here on, every second victim is the controller.
		{"freeze", 12, time.Second, func(a *arena, try int) func() error {
			victim := a.victim(int32(try % 2))
			drive.Must(a.b, victim.Pause())
			thaw := time.Now().Add(4 * time.Second)
			return func() error {
				// Ottla takes a shorter freeze for a false alarm, and would be slower in the next try.
				time.Sleep(time.Until(thaw))
				return victim.Resume()
			}
		}},
		{"kill-3000", 3000, 0, func(a *arena, try int) func() error { return kill(a, a.victim(int32(try%2))) }},
	}
}

// BenchmarkFailover reports the longest that any record waits for its acks=all acknowledgement when
// one of three nodes fails. It sets its own length, so run it with -benchtime=1x.
func BenchmarkFailover(b *testing.B) {
	if *tries < 1 {
		b.Fatal("-tries must be at least 1")
	}
	chosen := pick(b, *scenarioNames, scenarios(), func(s scenario) string { return s.name })
	var rows []string
	for _, subject := range pick(b, *productNames, subjects(), func(s subject) string { return s.name }) {
		a := &arena{b: b, subject: subject}
		b.Cleanup(a.close)
		for _, s := range chosen {
			if !slices.Contains(subject.skips, s.name) {
				rows = append(rows, a.measure(s))
			}
		}
		a.close()
	}
	fmt.Printf("\nThe longest wait of any record in seconds: median (worst) of %d tries, on %d cores\n",
		*tries, runtime.NumCPU())
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "scenario\tproduct\tJava\tlibrdkafka\tfranz-go\tfailed sends")
	fmt.Fprintln(table, strings.Join(rows, "\n"))
	drive.Must(b, table.Flush())
	b.ReportMetric(0, "ns/op")
}

// An arena is one subject's cluster, which serves for every scenario with as many partitions.
type arena struct {
	b *testing.B
	subject
	cluster    *harness.Cluster
	partitions int
	views      []*kgo.Client // each has one node as its seed
}

func (a *arena) open(partitions int) {
	a.close()
	var err error
	a.cluster, err = harness.Launch(harness.Options{Product: a.product, Nodes: 3, Settings: a.settings})
	drive.Must(a.b, err)
	a.partitions = partitions
	for _, n := range a.cluster.Nodes() {
		a.views = append(a.views, drive.Franz(a.b, a.cluster, kgo.SeedBrokers(n.Addr())))
	}
	admin := kadm.NewClient(a.views[0])
	admin.SetTimeoutMillis(int32(drive.Patience.Milliseconds()))
	_, err = admin.CreateTopic(drive.Context(a.b), int32(partitions), 3, nil, failoverTopic)
	drive.Must(a.b, err)
}

func (a *arena) close() {
	if a.cluster == nil {
		return
	}
	if a.b.Failed() {
		a.b.Log(a.cluster.Logs())
	}
	for _, view := range a.views {
		view.Close()
	}
	err := a.cluster.Close()
	a.cluster, a.views = nil, nil
	drive.Must(a.b, err)
}

// measure returns a row of the table.
func (a *arena) measure(s scenario) string {
	if a.cluster == nil || a.partitions != s.partitions {
		a.open(s.partitions)
	}
	programs := startPrograms(a.b, a.cluster, s)
	waits, failures, counted := make([][]float64, len(programs)+1), 0, time.Time{}
	for try := range *tries {
		a.balance()
		// franz-go puts off a refresh of its metadata until 5 s after the last. One that had seen the
		// try before would still be making up for that when the fault comes.
		franz := startFranz(a.b, a.cluster, s)
		pacers := append(slices.Clone(programs), franz)
		a.awaitCaughtUp(pacers, *calm)
		struck := time.Now()
		undo := s.inject(a, try)
		a.awaitCaughtUp(pacers, time.Second)
		fmt.Printf("%s, %s, try %d:", a.name, s.name, try+1)
		for i, p := range pacers {
			longest, _ := p.since(struck)
			_, failed := p.since(counted)
			waits[i], failures = append(waits[i], longest.Seconds()), failures+failed
			fmt.Printf(" %s %.2f s", p.name, longest.Seconds())
		}
		fmt.Println()
		counted = time.Now()
		franz.stop()
		drive.Must(a.b, undo())
	}
	for _, p := range programs {
		p.stop()
	}
	row := s.name + "\t" + a.name
	for _, w := range waits {
		row += fmt.Sprintf("\t%.2f (%.2f)", median(w), slices.Max(w))
	}
	if failures > 0 && a.product == harness.Ottla {
		a.b.Errorf("%d sends failed in %s", failures, s.name)
	}
	return fmt.Sprint(row, "\t", failures)
}

// awaitCaughtUp waits until every pacer has the outcomes of the records of the time ahead, and no
// backlog. Every partition has a replica on every node, so after a fault that takes a whole failover.
func (a *arena) awaitCaughtUp(pacers []*pacer, ahead time.Duration) {
	goal := time.Now().Add(ahead)
	// With thousands of partitions, three JVMs on two cores stay a second or two behind even in peace.
	backlog := max(250*time.Millisecond, time.Duration(a.partitions)*time.Millisecond)
	drive.Eventually(a.b, func(context.Context) error {
		for _, p := range pacers {
			if through := p.through(); through.Before(goal) || time.Since(through) > backlog {
				return fmt.Errorf("%s is %v behind", p.name, time.Since(through))
			}
		}
		return nil
	})
}

// victim returns the node that comes the given number of places after the active controller.
func (a *arena) victim(places int32) (n *harness.Node) {
	req := &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)},
	}}
	drive.Eventually(a.b, func(ctx context.Context) error {
		resp, err := req.RequestWith(ctx, a.views[0].SeedBrokers()[0])
		if err != nil || len(resp.Topics) == 0 || resp.Topics[0].Partitions[0].ErrorCode != 0 {
			return fmt.Errorf("the quorum is not described: %+v, %w", resp, err)
		}
		n = a.cluster.Node((resp.Topics[0].Partitions[0].LeaderID-1+places)%3 + 1)
		return nil
	})
	return n
}

func inSync(p kmsg.MetadataResponseTopicPartition) bool { return p.Leader >= 0 && len(p.ISR) == 3 }

// balance gives each node its third of the leaderships, without waiting for the cluster to.
func (a *arena) balance() {
	preferred := func(p kmsg.MetadataResponseTopicPartition) bool { return inSync(p) && p.Leader == p.Replicas[0] }
	a.awaitEverywhere(inSync)
	drive.Eventually(a.b, func(ctx context.Context) error {
		err := a.checkEverywhere(ctx, preferred)
		if err != nil { // the next check shows whether the election worked
			_, _ = a.views[0].SeedBrokers()[0].Request(ctx, kmsg.NewPtrElectLeadersRequest())
			time.Sleep(200 * time.Millisecond)
		}
		return err
	})
}

func (a *arena) awaitEverywhere(wanted func(kmsg.MetadataResponseTopicPartition) bool) {
	drive.Eventually(a.b, func(ctx context.Context) error { return a.checkEverywhere(ctx, wanted) })
}

func (a *arena) checkEverywhere(ctx context.Context, wanted func(kmsg.MetadataResponseTopicPartition) bool) error {
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new(failoverTopic)}}}
	for _, view := range a.views {
		resp, err := req.RequestWith(ctx, view.SeedBrokers()[0])
		if err != nil || len(resp.Topics[0].Partitions) == 0 {
			return fmt.Errorf("the topic is not described: %+v, %w", resp, err)
		}
		for _, p := range resp.Topics[0].Partitions {
			if !wanted(p) {
				return fmt.Errorf("a partition is not ready: %+v", p)
			}
		}
	}
	return nil
}
