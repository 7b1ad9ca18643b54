// Package cluster puts clusters of real Ottla processes through the events of their lives: losing
// and regaining nodes, disks and the quorum, growing, and load. It reads Ottla's metrics, logs and
// files, so it does not run on Kafka.
package cluster

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const (
	topic        = "orders"
	group        = "billing"
	offsetsTopic = "__consumer_offsets"
	// trickle is the pause of a writer that is there to be checked, and not to load the cluster.
	trickle = 5 * time.Millisecond
	// exitUnhealthy is the status with which ottla cluster health reports a problem.
	exitUnhealthy = 7
)

type partition = kmsg.MetadataResponseTopicPartition

// A fixture is a cluster and the test's view of it.
type fixture struct {
	*harness.Cluster
	t   *testing.T
	own *drive.Client
}

// start runs the test beside others, on three nodes unless options say otherwise.
func start(t *testing.T, options harness.Options) *fixture {
	t.Parallel()
	return startAlone(t, options)
}

func startAlone(t *testing.T, options harness.Options) *fixture {
	t.Helper()
	options.Product = harness.Ottla
	if options.Nodes == 0 {
		options.Nodes = 3
	}
	cluster := harness.Start(t, options)
	return &fixture{Cluster: cluster, t: t, own: drive.Connect(t, cluster)}
}

func (f *fixture) must(err error) {
	f.t.Helper()
	drive.Must(f.t, err)
}

// startWriting creates the topic with three partitions, and writes to it until the test ends.
func (f *fixture) startWriting(options ...kgo.Opt) *drive.Writer {
	f.t.Helper()
	f.own.CreateTopic(topic, 3, nil)
	w := f.own.StartWriter(topic, 0, trickle, options...)
	w.AwaitProgress()
	return w
}

// ask sends a request to one broker, and to no other if that fails.
func ask[Response kmsg.Response](ctx context.Context, n *harness.Node, req kmsg.Request,
	options ...kgo.Opt,
) (resp Response, err error) {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(n.Addr()))...)
	if err != nil {
		return resp, err
	}
	defer client.Close()
	answer, err := client.SeedBrokers()[0].Request(ctx, req)
	if err != nil {
		return resp, fmt.Errorf("%s to node %d: %w", kmsg.NameForKey(req.Key()), n.ID(), err)
	}
	return answer.(Response), nil
}

// describe returns a topic as one broker knows it.
func describe(ctx context.Context, n *harness.Node, name string) (kmsg.MetadataResponseTopic, error) {
	resp, err := ask[*kmsg.MetadataResponse](ctx, n,
		&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}})
	if err != nil {
		return kmsg.MetadataResponseTopic{}, err
	}
	return resp.Topics[0], kerr.ErrorForCode(resp.Topics[0].ErrorCode)
}

// await waits until every partition of a topic is as wanted in n's metadata, and returns them.
func (f *fixture) await(n *harness.Node, name string, wanted func(partition) bool) (all []partition) {
	f.t.Helper()
	drive.Eventually(f.t, func(ctx context.Context) error {
		described, err := describe(ctx, n, name)
		all = described.Partitions
		for _, p := range all {
			if !wanted(p) {
				return fmt.Errorf("node %d says that %s-%d has leader %d, replicas %v and ISR %v",
					n.ID(), name, p.Partition, p.Leader, p.Replicas, p.ISR)
			}
		}
		return err
	})
	return all
}

func inSync(p partition) bool   { return p.Leader >= 0 && len(p.ISR) == len(p.Replicas) }
func balanced(p partition) bool { return inSync(p) && p.Leader == p.Replicas[0] }

func ledWithout(n *harness.Node) func(partition) bool {
	return func(p partition) bool { return slices.Contains(p.ISR, p.Leader) && !slices.Contains(p.ISR, n.ID()) }
}

// other returns the one of nodes 1 to 3 that follows n.
func (f *fixture) other(n *harness.Node) *harness.Node { return f.Node(n.ID()%3 + 1) }

// metric returns a series of a node's /metrics.
func (f *fixture) metric(n *harness.Node, series string) int64 {
	f.t.Helper()
	page, err := drive.Scrape(drive.Context(f.t), n, "/metrics")
	f.must(err)
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (\S+)$`).FindStringSubmatch(page)
	if match == nil {
		f.t.Fatalf("node %d does not export %s", n.ID(), series)
	}
	value, err := strconv.ParseFloat(match[1], 64)
	f.must(err)
	return int64(value)
}

// awaitTotal waits until a series adds up to want over the running nodes, as an alert would sum it.
func (f *fixture) awaitTotal(series string, want int64) {
	f.t.Helper()
	drive.Eventually(f.t, func(context.Context) error {
		var total int64
		for _, n := range f.Nodes() {
			if n.Running() {
				total += f.metric(n, series)
			}
		}
		if total != want {
			return fmt.Errorf("%s adds up to %d, want %d", series, total, want)
		}
		return nil
	})
}

func (f *fixture) awaitLogged(n *harness.Node, parts ...string) {
	f.t.Helper()
	drive.Eventually(f.t, func(context.Context) error {
		for line := range strings.Lines(n.Log()) {
			if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
				return nil
			}
		}
		return fmt.Errorf("node %d has logged no line with %q", n.ID(), parts)
	})
}

// awaitVoters waits until the given nodes are the voters, and each has the whole metadata log.
func (f *fixture) awaitVoters(want ...int32) {
	f.t.Helper()
	req := &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)},
	}}
	drive.Eventually(f.t, func(ctx context.Context) error {
		resp, err := ask[*kmsg.DescribeQuorumResponse](ctx, f.Node(want[0]), req)
		if err != nil || len(resp.Topics) == 0 {
			return fmt.Errorf("the quorum is not described: %+v, %w", resp, err)
		}
		quorum := resp.Topics[0].Partitions[0]
		var current []int32
		for _, voter := range quorum.CurrentVoters {
			if voter.LogEndOffset >= quorum.HighWatermark {
				current = append(current, voter.ReplicaID)
			}
		}
		if !slices.Equal(current, want) || len(quorum.CurrentVoters) != len(want) {
			return fmt.Errorf("the quorum is %+v, want the voters %v", quorum, want)
		}
		return nil
	})
}

// checkWritten requires the topic to hold exactly what was acknowledged to w, and its replicas to be in sync
// and the same byte for byte.
func (f *fixture) checkWritten(w *drive.Writer) {
	f.t.Helper()
	f.own.CheckWritten(w)
	f.checkReplicas()
}

func (f *fixture) checkReplicas() {
	f.t.Helper()
	for _, p := range f.await(f.Node(1), topic, inSync) {
		drive.Eventually(f.t, func(context.Context) error {
			leaders := f.segments(p.Leader, topic, p.Partition)
			for _, id := range p.Replicas {
				if own := f.segments(id, topic, p.Partition); len(own) == 0 || !bytes.Equal(own, leaders) {
					return fmt.Errorf("the %d bytes of %s-%d on node %d are not the leader's %d",
						len(own), topic, p.Partition, id, len(leaders))
				}
			}
			return nil
		})
	}
}

// segments returns the records of a replica as they are on its disk.
func (f *fixture) segments(node int32, name string, partition int32) []byte {
	f.t.Helper()
	paths, err := filepath.Glob(filepath.Join(f.Node(node).DataDir(), fmt.Sprintf("%s-%d", name, partition), "*.log"))
	f.must(err)
	var all []byte
	for _, path := range paths {
		segment, err := os.ReadFile(path)
		f.must(err)
		all = append(all, segment...)
	}
	return all
}

// tool runs one of Kafka's tools, given as its name and arguments, against a broker.
func (f *fixture) tool(n *harness.Node, line string) string {
	f.t.Helper()
	args := append(strings.Fields(line), "--bootstrap-server", n.Addr())
	output, err := harness.RunKafkaTool(drive.Context(f.t), "", args...)
	f.must(err)
	return output
}
