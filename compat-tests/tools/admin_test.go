// Package tools runs Apache Kafka's own command-line tools against a broker. Many of them exit 0
// after a failure, so the tests read what they print and look at the broker too.
package tools

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// A shell is a broker of the test's own with Kafka's tools pointed at it.
type shell struct {
	t       *testing.T
	cluster *harness.Cluster
	own     *drive.Client
}

func newShell(t *testing.T) shell {
	t.Parallel()
	cluster := harness.Start(t, harness.Options{})
	return shell{t: t, cluster: cluster, own: drive.Connect(t, cluster)}
}

// run runs a command line that starts with the tool's name, and adds the broker's address.
func (s shell) run(line string) string {
	s.t.Helper()
	return s.pipe("", line)
}

func (s shell) pipe(input, line string) string {
	s.t.Helper()
	args := append(strings.Fields(line), "--bootstrap-server", s.cluster.Bootstrap())
	output, err := harness.RunKafkaTool(drive.Context(s.t), input, args...)
	drive.Must(s.t, err)
	return output
}

// want runs a command line and requires each pattern in its output.
func (s shell) want(line string, patterns ...string) {
	s.t.Helper()
	s.match(s.run(line), patterns...)
}

// match requires each regular expression in output. A space stands for any run of blanks.
func (s shell) match(output string, patterns ...string) {
	s.t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + strings.ReplaceAll(pattern, " ", `[ \t]+`)).MatchString(output) {
			s.t.Fatalf("no match for %q in:\n%s", pattern, drive.Tail(output))
		}
	}
}

// fillOrders creates the topic orders, one partition with the values "0" to "9", a second apart.
func (s shell) fillOrders() []*kgo.Record {
	s.t.Helper()
	const topic = "orders"
	s.own.CreateTopic(topic, 1, nil)
	start := time.Now().Add(-time.Hour)
	var records []*kgo.Record
	for i := range 10 {
		records = append(records, &kgo.Record{
			Topic: topic, Value: fmt.Append(nil, i), Timestamp: start.Add(time.Duration(i) * time.Second),
		})
	}
	s.own.Produce(records...)
	return records
}

func TestTopics(t *testing.T) {
	s := newShell(t)
	s.want("topics --create --topic orders --partitions 2 --config retention.ms=60000",
		"^Created topic orders")
	s.run("topics --alter --topic orders --partitions 3")
	s.want("topics --describe --topic orders",
		`TopicId: \S{22} PartitionCount: 3 ReplicationFactor: 1 Configs: \S*retention.ms=60000`,
		"Topic: orders Partition: 2 Leader: 1 Replicas: 1 Isr: 1")
	s.own.CreateTopic("kept", 1, nil)
	s.run("topics --delete --topic orders")
	s.want("topics --list", `\Akept\n\z`)
}

func TestConsoleProducerAndConsumer(t *testing.T) {
	s := newShell(t)
	s.pipe("trace:7\tde\tgrüß dich\ntrace:8\tgone\tNULL\n", "console-producer --topic greetings"+
		" --reader-property parse.key=true --reader-property parse.headers=true"+
		" --reader-property null.marker=NULL")
	s.want("console-consumer --topic greetings --from-beginning --max-messages 2"+
		" --formatter-property print.key=true --formatter-property print.headers=true",
		`\Atrace:7 de grüß dich\ntrace:8 gone null\n`)
}

func TestConsumerGroups(t *testing.T) {
	s := newShell(t)
	records := s.fillOrders()
	const consume = "console-consumer --topic orders --group billing --from-beginning"
	s.want(consume+" --max-messages 6", `\A0\n1\n2\n3\n4\n5\n`)
	s.want("consumer-groups --list --state", "^billing Empty")
	s.want("consumer-groups --describe --group billing", "^billing orders 0 6 10 4 ")

	const reset = "consumer-groups --reset-offsets --execute --group billing --topic orders"
	s.want(reset+" --to-earliest", "^billing orders 0 0")
	third := records[3].Timestamp.UTC().Format("2006-01-02T15:04:05.000Z")
	s.want(reset+" --to-datetime "+third, "^billing orders 0 3")
	s.want(consume+" --max-messages 1", `\A3\n`)

	s.want("consumer-groups --delete-offsets --group billing --topic orders", "^orders 0 Successful")
	if left := s.own.Committed("billing", "orders"); len(left) > 0 {
		t.Errorf("the deleted offsets are still there: %v", left)
	}
	s.want("consumer-groups --delete --group billing", "was successful")
	s.want("consumer-groups --list", `\A\s*\z`)
}

func TestConfigs(t *testing.T) {
	s := newShell(t)
	s.own.CreateTopic("orders", 1, map[string]string{"segment.ms": "600000"})
	s.want("configs --alter --topic orders --delete-config segment.ms"+
		" --add-config retention.ms=1234567,cleanup.policy=[compact,delete]", "^Completed")
	s.want("configs --describe --topic orders --all",
		"retention.ms=1234567 .*DYNAMIC_TOPIC_CONFIG:retention.ms=1234567",
		"cleanup.policy=compact,delete ", "segment.ms=604800000 ")

	s.want("configs --alter --broker-defaults --add-config message.max.bytes=2000000", "^Completed")
	s.want("configs --describe --broker 1 --all", " node.id=1 ",
		"message.max.bytes=2000000 .*DYNAMIC_DEFAULT_BROKER_CONFIG:message.max.bytes=2000000")
}

func TestGetOffsetsAndDeleteRecords(t *testing.T) {
	s := newShell(t)
	records := s.fillOrders()
	s.want("get-offsets --topic orders", "^orders:0:10$")
	s.want("get-offsets --topic orders --time max-timestamp", "^orders:0:9$")
	s.want(fmt.Sprint("get-offsets --topic orders --time ", records[7].Timestamp.UnixMilli()),
		"^orders:0:7$")

	plan := filepath.Join(t.TempDir(), "plan.json")
	drive.Must(t, os.WriteFile(plan,
		[]byte(`{"version":1,"partitions":[{"topic":"orders","partition":0,"offset":4}]}`), 0o644))
	s.want("delete-records --offset-json-file "+plan, "partition: orders-0 low_watermark: 4$")
	s.want("get-offsets --topic orders --time earliest", "^orders:0:4$")
}

func TestPerfTests(t *testing.T) {
	s := newShell(t)
	s.own.CreateTopic("load", 4, nil)
	s.want("producer-perf-test --topic load --num-records 200000 --record-size 100 --throughput -1",
		"^200000 records sent.*99.9th")
	stored := s.own.Written("load")
	if stored != 200000 {
		t.Errorf("the topic holds %d records, want 200000", stored)
	}
	s.want("consumer-perf-test --topic load --num-records 200000 --timeout 60000", ", 200000, ")
}

func TestDescriptionsOfBroker(t *testing.T) {
	s := newShell(t)
	s.fillOrders()
	s.want("broker-api-versions", `Produce\(0\): 0 to 13 `, `Fetch\(1\): 4 to 18 `)
	s.want("cluster cluster-id", `^Cluster ID: \S{22}$`)
	s.want("log-dirs --describe --topic-list orders", `"partition":"orders-0","size":[1-9]`)
}
