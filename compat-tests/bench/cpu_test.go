// Package bench measures Ottla beside Apache Kafka, on one machine and in one run.
package bench

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

var (
	warmUp     = flag.Duration("warm-up", 90*time.Second, "how long to load Kafka before measuring")
	rounds     = flag.Int("rounds", 7, "how many times to measure each broker")
	records    = flag.Int("records", 5_000_000, "records in a round")
	recordSize = flag.Int("record-size", 100, "bytes in a record")
	partitions = flag.Int("partitions", 16, "partitions of the topic")
)

// BenchmarkCPUPerRecord reports what a broker's process spends on a record that Kafka's own
// producer benchmark sends. It sets its own length, so run it with -benchtime=1x.
func BenchmarkCPUPerRecord(b *testing.B) {
	if *rounds < 1 || *records < 1 {
		b.Fatal("-rounds and -records must be at least 1")
	}
	ottla, kafka := startContender(b, harness.Ottla), startContender(b, harness.Kafka44)
	ottla.round()
	// The JVM's compiler is still making Kafka faster after half a minute of load.
	for loaded := time.Duration(0); loaded < *warmUp; {
		loaded += time.Duration(float64(*records) / kafka.round().rate * float64(time.Second))
	}

	order := []*contender{ottla, kafka}
	for range *rounds {
		for _, c := range order {
			r := c.round()
			c.cpu, c.rate = append(c.cpu, r.cpu), append(c.rate, r.rate)
		}
		slices.Reverse(order) // so that a drift of the machine favours neither
	}

	printTable(ottla, kafka)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(ottla.cpu), "ottla-cpu-ns/record")
	b.ReportMetric(median(kafka.cpu), "kafka-cpu-ns/record")
}

// A contender is a running broker and what it has scored in each round.
type contender struct {
	b         *testing.B
	cluster   *harness.Cluster
	own       *drive.Client
	topics    int
	cpu, rate []float64
}

func startContender(b *testing.B, product harness.Product) *contender {
	cluster := harness.Start(b, harness.Options{Product: product, Settings: map[string]string{
		"log.segment.delete.delay.ms": "100",
	}})
	return &contender{b: b, cluster: cluster, own: drive.Connect(b, cluster)}
}

type score struct {
	cpu  float64 // nanoseconds for a record
	rate float64 // records in a second
}

// round fills a new topic, and removes it outside the measurement.
func (c *contender) round() score {
	c.topics++
	topic := fmt.Sprint("round-", c.topics)
	c.own.CreateTopic(topic, int32(*partitions), nil)
	producer := harness.KafkaCommand(c.b.Context(), harness.Kafka44, "producer-perf-test",
		"--bootstrap-server", c.cluster.Bootstrap(), "--topic", topic, "--throughput", "-1",
		"--num-records", strconv.Itoa(*records), "--record-size", strconv.Itoa(*recordSize))
	producer.Env = append(producer.Env, "KAFKA_TOOL_JVM=") // the full compiler, not a quick start

	warmPageCache(c.b, *records**recordSize*5/4)
	before := c.cpuTime()
	output := drive.Run(c.b, producer)
	spent := c.cpuTime() - before

	stored := c.own.Written(topic)
	summary := regexp.MustCompile(`([\d.]+) records/sec.*99\.9th`).FindStringSubmatch(output)
	if stored != int64(*records) || summary == nil {
		c.b.Fatalf("%s stored %d of %d records:\n%s", c.cluster.Product(), stored, *records, output)
	}
	rate, err := strconv.ParseFloat(summary[1], 64)
	drive.Must(c.b, err)
	c.remove(topic)
	return score{cpu: float64(spent) / float64(*records), rate: rate}
}

func (c *contender) remove(topic string) {
	_, err := c.own.Admin.DeleteTopic(drive.Context(c.b), topic)
	drive.Must(c.b, err)
	drive.Eventually(c.b, func(context.Context) error {
		left, err := filepath.Glob(filepath.Join(c.cluster.Node(1).DataDir(), topic+"-*"))
		if len(left) > 0 {
			return fmt.Errorf("the broker has not removed %s", left[0])
		}
		return err
	})
}

// cpuTime returns the user and system time of the broker's process.
func (c *contender) cpuTime() time.Duration {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", c.cluster.Node(1).PID()))
	if err != nil {
		c.b.Fatalf("measuring a process's CPU time needs Linux: %v", err)
	}
	_, afterName, _ := strings.Cut(string(stat), ") ")
	var user, system time.Duration
	_, err = fmt.Sscan(strings.Join(strings.Fields(afterName)[11:13], " "), &user, &system)
	drive.Must(c.b, err)
	const tick = 10 * time.Millisecond // USER_HZ, which is fixed whatever the kernel's own rate
	return (user + system) * tick
}

// warmPageCache writes a file and removes it. A virtual machine may hand idle memory back to its
// host within seconds, and then the first write to each page costs several times as much.
func warmPageCache(b *testing.B, size int) {
	file, err := os.CreateTemp("", "ottla-bench-")
	drive.Must(b, err)
	defer os.Remove(file.Name())
	defer file.Close()
	block := make([]byte, 1<<20)
	for range size/len(block) + 1 {
		_, err := file.Write(block)
		drive.Must(b, err)
	}
}

func printTable(ottla, kafka *contender) {
	// The cost of a byte sent depends on this setting, so figures are comparable only under one.
	congestion, err := os.ReadFile("/proc/sys/net/ipv4/tcp_congestion_control")
	drive.Must(ottla.b, err)
	fmt.Printf("\n%d rounds of %d records of %d bytes, %d partitions, after %v of warm-up\n",
		*rounds, *records, *recordSize, *partitions, *warmUp)
	fmt.Printf("%d cores shared with the producer, TCP congestion control %s\n",
		runtime.NumCPU(), congestion)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "median (range)\tCPU ns/record\trecords/s")
	for _, c := range []*contender{ottla, kafka} {
		fmt.Fprintf(table, "%s\t%s\t%s\n", c.cluster.Product(), spread(c.cpu), spread(c.rate))
	}
	drive.Must(ottla.b, table.Flush())
	fmt.Printf("\nOttla uses %.2f times Kafka's CPU.\n\n", median(ottla.cpu)/median(kafka.cpu))
}

func spread(values []float64) string {
	return fmt.Sprintf("%.0f (%.0f-%.0f)", median(values), slices.Min(values), slices.Max(values))
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
