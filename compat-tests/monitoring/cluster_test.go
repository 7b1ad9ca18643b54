package monitoring

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const topic = "orders"

// A watched is three nodes with a lagging group of each protocol, and a Prometheus that scrapes them.
type watched struct {
	*harness.Cluster
	own        *drive.Client
	prometheus *drive.Prometheus
}

func TestAClusterWatchedByPrometheus(t *testing.T) {
	t.Parallel()
	w := &watched{Cluster: harness.Start(t, harness.Options{Product: harness.Ottla, Nodes: 3, Settings: map[string]string{
		"group.initial.rebalance.delay.ms": "0",
	}})}
	w.own = drive.Connect(t, w.Cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	w.startPrometheus(t)
	w.makeLag(t)

	t.Run("lag agrees with kafka-consumer-groups", w.checkLag)
	t.Run("promtool objects only to names that others chose", w.checkLint)
	t.Run("other dashboards find their names", w.checkNames)
	t.Run("every query of the dashboard has data", w.checkDashboard)
	t.Run("alerts fire only while brokers are dead", w.checkAlerts)
}

// startPrometheus uses the shipped settings and rules, with their times cut short.
func (w *watched) startPrometheus(t *testing.T) {
	var targets []string
	for _, n := range w.Nodes() {
		targets = append(targets, n.MetricsAddr())
	}
	rules := regexp.MustCompile(`for: \w+`).ReplaceAllString(read(t, shipped(t, "alerts.yml")), "for: 1s")
	w.prometheus = drive.StartPrometheus(t, strings.NewReplacer(
		"15s", "2s", "alerts.yml", write(t, rules), "localhost:9644", strings.Join(targets, `", "`),
	).Replace(read(t, shipped(t, "prometheus.yml"))))
}

// makeLag leaves each partition with its own lag, and a member in each group.
func (w *watched) makeLag(t *testing.T) {
	w.own.CreateTopic(topic, 3, nil)
	var records []*kgo.Record
	for partition := range int32(3) {
		for range 10 * (partition + 1) {
			records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: []byte("v")})
		}
	}
	w.own.Produce(records...)
	for i, group := range []string{"classic", "consumer"} {
		var offsets kadm.Offsets
		for partition := range int32(3) {
			offsets.AddOffset(topic, partition, int64(10-3*i), -1)
		}
		drive.Eventually(t, func(ctx context.Context) error { return w.own.Admin.CommitAllOffsets(ctx, group, offsets) })
		options := []kgo.Opt{kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit()}
		if group == "consumer" {
			options = append(options, kgo.ServerSideBalancer())
		}
		drive.Must(t, drive.Franz(t, w.Cluster, options...).PollFetches(drive.Context(t)).Err())
	}
	// The dashboard shows errors too.
	if _, err := w.own.Admin.CreateTopic(drive.Context(t), 1, 1, nil, topic); err == nil {
		t.Fatal("a topic was created twice")
	}
}

func (w *watched) checkLag(t *testing.T) {
	var rows [][]string
	drive.Eventually(t, func(context.Context) error {
		described, err := harness.RunKafkaTool(drive.Context(t), "", "consumer-groups", "--bootstrap-server", w.Bootstrap(),
			"--describe", "--all-groups")
		rows = regexp.MustCompile(`(?m)^(\w+) +orders +(\d+) +(\d+) +(\d+) +(\d+) `).FindAllStringSubmatch(described, -1)
		if err == nil && len(rows) != 6 {
			return fmt.Errorf("the tool does not show three partitions for each group:\n%s", described)
		}
		return err
	})
	var lines []string
	for _, row := range rows {
		group, partition, committed, end, lag := row[1], row[2], row[3], row[4], row[5]
		labels := fmt.Sprintf(`{consumergroup=%q,partition=%q,topic=%q}`, group, partition, topic)
		lines = append(lines, "kafka_consumergroup_lag"+labels+" "+lag, "kafka_consumergroup_current_offset"+labels+" "+committed,
			fmt.Sprintf(`kafka_topic_partition_current_offset{partition=%q,topic=%q} %s`, partition, topic, end))
		w.prometheus.Await(t, "sum(kafka_consumergroup_lag"+labels+") == "+lag)
		w.prometheus.Await(t, fmt.Sprintf("sgn(sum(kafka_consumergroup_lag_seconds%s)) == sgn(vector(%s))", labels, lag))
	}
	for _, n := range w.Nodes() {
		awaitPage(t, n, "/metrics/cluster", lines...)
	}
	w.prometheus.Await(t, `ottla_groups{protocol="consumer"} == 1`)
	w.prometheus.Await(t, "sum(kafka_consumergroup_members) == 2")
}

// objections are all that promtool has against the metrics. The first two names are
// kafka_exporter's, and Strimzi's dashboard queries the third.
var objections = []string{
	`kafka_consumergroup_current_offset_sum non-histogram and non-summary metrics should not have "_sum" suffix`,
	`kafka_consumergroup_lag_sum non-histogram and non-summary metrics should not have "_sum" suffix`,
	`kafka_server_socket_server_metrics_connection_count non-histogram and non-summary metrics should not have "_count" suffix`,
}

func (w *watched) checkLint(t *testing.T) {
	var found []string
	for _, n := range w.Nodes() {
		for _, path := range []string{"/metrics", "/metrics/cluster"} {
			lint := drive.Pinned("promtool", "check", "metrics")
			lint.Stdin = strings.NewReader(awaitPage(t, n, path))
			output, err := lint.CombinedOutput()
			const onlyAdvice = 3 // and not 1, for a page that cannot be parsed
			if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || exit.ExitCode() != onlyAdvice) {
				t.Fatalf("%s: %v: %s", path, err, output)
			}
			found = slices.AppendSeq(found, strings.FieldsFuncSeq(string(output), func(r rune) bool { return r == '\n' }))
		}
	}
	slices.Sort(found)
	found = slices.Compact(found)
	if !slices.Equal(found, objections) {
		t.Errorf("promtool says:\n%s\nwant:\n%s", strings.Join(found, "\n"), strings.Join(objections, "\n"))
	}
}

func (w *watched) checkNames(t *testing.T) {
	for selector := range strings.Lines(read(t, "testdata/names.txt")) {
		linuxOnly := strings.Contains(selector, "_linux_")
		if selector[0] != '#' && (!linuxOnly || runtime.GOOS == "linux") {
			w.prometheus.Await(t, selector)
		}
	}
	w.prometheus.Await(t, "sum(kafka_brokers) == 3 and count(kafka_broker_info) == 3")
	w.prometheus.Await(t, "count(kafka_topic_partition_leader) == sum(kafka_controller_kafkacontroller_globalpartitioncount)")
}

func (w *watched) checkDashboard(t *testing.T) {
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Type    string
			Targets []struct{ Expr string }
		}
	}
	drive.Must(t, json.Unmarshal([]byte(read(t, shipped(t, "dashboard.json"))), &dashboard))
	fill := strings.NewReplacer("$job", "ottla", "$topic", topic, "$group", ".*", "$__rate_interval", "1m").Replace
	queries := 0
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			parts := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(variable.Query)
			w.prometheus.Await(t, fill(fmt.Sprintf(`%s and on (%s) {job="ottla", %[2]s!=""}`, parts[1], parts[2])))
		}
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			w.prometheus.Await(t, fill(target.Expr))
			queries++
		}
	}
	if queries == 0 {
		t.Error("the dashboard has no queries")
	}
}

func (w *watched) checkAlerts(t *testing.T) {
	for _, trouble := range troubles { // the rules' own test makes these series up
		w.prometheus.Await(t, trouble.metric+`{job="ottla"}`)
	}
	// Two alerts are true of a healthy cluster if this machine's disk is full, or if it is very slow.
	const quiet = `count(up == 1) == 3 unless on () ALERTS{alertname!~"OttlaDiskFilling|OttlaConsumerLagging"}`
	firing := func(alerts ...string) {
		for _, alert := range alerts {
			w.prometheus.Await(t, fmt.Sprintf(`ALERTS{alertname=%q, alertstate="firing"}`, alert))
		}
	}
	w.prometheus.Await(t, quiet)

	drive.Must(t, w.Node(3).Kill())
	firing("OttlaNodeDown", "OttlaBrokerFenced", "OttlaPartitionsUnderReplicated")
	awaitPage(t, w.Node(1), "/metrics/cluster", "kafka_brokers 2",
		`kafka_consumergroup_lag_sum{consumergroup="classic",topic="orders"} 30`)
	drive.Must(t, w.Node(2).Kill())
	firing("OttlaNoController", "OttlaMetricsPartial")

	drive.Must(t, w.StartAll())
	w.prometheus.Await(t, quiet)
}

func TestANodeThatIsOnlyAControllerReportsTheCluster(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.Options{Product: harness.Ottla, Controllers: 1})
	own := drive.Connect(t, cluster)
	own.CreateTopic(topic, 1, nil)
	own.Produce(&kgo.Record{Topic: topic})
	awaitPage(t, cluster.Node(2), "/metrics/cluster", `kafka_topic_partition_current_offset{partition="0",topic="orders"} 1`)
	awaitPage(t, cluster.Node(2), "/metrics", "kafka_brokers 1")
}
