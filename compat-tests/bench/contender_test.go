package bench

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
	"github.com/ottla-dev/ottla/compat-tests/internal/load"
)

// A contender is one product at one workload.
type contender struct {
	b        *testing.B
	product  harness.Product
	workload string
	settings map[string]string // of its brokers, under those of the workload
	results  []result          // that get its figures
	cluster  *harness.Cluster
	own      *drive.Client
	client   *kgo.Client
	warming  bool // the current round does not count

	round    func() sample
	checks   []func()
	topics   int
	measured time.Duration // the time spent in measure
	profiler *profiler     // nil except in the rounds that are profiled
}

// start replaces the contender's cluster with a new one of its product.
func (c *contender) start(options harness.Options) {
	c.lay(options)
	c.launch()
}

// lay is start without the launch.
func (c *contender) lay(options harness.Options) {
	c.stop()
	settings := map[string]string{}
	if *profileDir != "" {
		settings["ottla.metrics.profiling"] = "true"
	}
	maps.Copy(settings, c.settings)
	maps.Copy(settings, options.Settings)
	options.Product, options.Settings = c.product, settings
	cluster, err := harness.Prepare(options)
	drive.Must(c.b, err)
	c.cluster = cluster
}

func (c *contender) launch() {
	drive.Must(c.b, c.cluster.StartAll())
	c.own, c.client = drive.Connect(c.b, c.cluster), drive.Franz(c.b, c.cluster)
	drive.Eventually(c.b, func(ctx context.Context) error {
		brokers, err := c.own.Admin.ListBrokers(ctx)
		if err == nil && len(brokers) < len(c.cluster.Addrs()) {
			err = fmt.Errorf("only %d brokers are known", len(brokers))
		}
		return err
	})
}

// stop ends the contender's cluster, if it has one, and removes its files.
func (c *contender) stop() {
	if cluster := c.cluster; cluster != nil {
		c.leave()
		if err := cluster.Close(); err != nil {
			c.b.Error(err)
		}
	}
}

// leave disconnects from the cluster, which the caller closes.
func (c *contender) leave() {
	if c.b.Failed() {
		c.b.Log(c.cluster.Logs())
	}
	if c.client != nil {
		c.own.Admin.Close()
		c.client.Close()
	}
	c.cluster, c.own, c.client = nil, nil, nil
}

// finally adds a check to those that follow the last round.
func (c *contender) finally(check func()) { c.checks = append(c.checks, check) }

// measure returns how long work took, and the CPU time that the brokers spent meanwhile.
func (c *contender) measure(work func()) (elapsed, cpu time.Duration) {
	if c.profiler != nil {
		defer c.profiler.watch()()
	}
	before, start := c.cpuTime(), time.Now()
	work()
	elapsed = time.Since(start)
	c.measured += elapsed
	return elapsed, c.cpuTime() - before
}

// cpuTime returns the user and system time of all the nodes' processes.
func (c *contender) cpuTime() (total time.Duration) {
	for _, n := range c.cluster.Nodes() {
		spent, err := processTime(n.PID())
		drive.Must(c.b, err)
		total += spent
	}
	return total
}

const megabyte = 1e6

// resident returns the bytes of memory that the first node has in use.
func (c *contender) resident() float64 { return float64(c.counter("status", "VmRSS") << 10) }

// readFromDisk returns the bytes that the first node has read and did not find in the page cache.
func (c *contender) readFromDisk() int64 { return c.counter("io", "read_bytes") }

func (c *contender) counter(file, name string) int64 {
	value, err := processCounter(c.cluster.Node(1).PID(), file, name)
	drive.Must(c.b, err)
	return value
}

// rates measures a run of the load generator.
func (c *contender) rates(run func() (load.Outcome, error)) (sample, load.Outcome) {
	var o load.Outcome
	var err error
	elapsed, cpu := c.measure(func() { o, err = run() })
	drive.Must(c.b, err)
	records := float64(o.Records)
	return sample{throughputFigure: records / elapsed.Seconds(), cpuFigure: float64(cpu) / records}, o
}

// warmMemory writes a file and removes it. A virtual machine may hand idle memory back to its
// host within seconds, and then the first write to each page costs several times as much.
func (c *contender) warmMemory(bytes int64) {
	file, err := os.CreateTemp("", "ottla-bench-")
	drive.Must(c.b, err)
	defer os.Remove(file.Name())
	defer file.Close()
	block := make([]byte, 1<<20)
	for ; bytes > 0; bytes -= int64(len(block)) {
		_, err := file.Write(block)
		drive.Must(c.b, err)
	}
}

// newTopic creates a topic with a replica on every broker, and returns its name.
func (c *contender) newTopic(partitions int32, settings map[string]string) string {
	c.topics++
	topic := fmt.Sprint("bench-", c.topics)
	c.own.CreateTopic(topic, partitions, settings)
	return topic
}

// promptDeletes returns settings that make both products remove deleted files at once. Kafka
// then looks for such files fifty times a second, so only workloads that delete something have them.
func promptDeletes() map[string]string {
	return map[string]string{"log.segment.delete.delay.ms": "20", "log.initial.task.delay.ms": "0"}
}

// removeTopic returns once the brokers have removed the topic's files and closed them. The cluster
// needs [promptDeletes].
func (c *contender) removeTopic(topic string) {
	_, err := c.own.Admin.DeleteTopic(drive.Context(c.b), topic)
	drive.Must(c.b, err)
	for _, n := range c.cluster.Nodes() {
		drive.Eventually(c.b, func(context.Context) error {
			left, err := filepath.Glob(filepath.Join(n.DataDir(), topic+`[\-+]*`)) // Ottla renames a deleted topic to NAME+...
			for _, path := range append(left, openFiles(n.PID())...) {
				if strings.Contains(path, "/"+topic+"-") || strings.Contains(path, "/"+topic+"+") {
					return fmt.Errorf("node %d still has %s", n.ID(), path)
				}
			}
			return err
		})
	}
}

// producers connects the load generator to a topic that nothing else writes to.
func (c *contender) producers(topic string, shape load.Shape) *load.Producers {
	producers, err := load.NewProducers(drive.Context(c.b), c.client, topic, shape)
	drive.Must(c.b, err)
	c.b.Cleanup(producers.Close)
	return producers
}

// produce measures a run, and checks that it is stored.
func (c *contender) produce(producers *load.Producers, limit load.Limit) (sample, load.Outcome) {
	s, o := c.rates(func() (load.Outcome, error) { return producers.Run(limit) })
	c.checkStored(producers)
	return s, o
}

// checkStored checks that each partition ends after what it has acknowledged.
func (c *contender) checkStored(producers *load.Producers) {
	ends := c.own.EndOffsets(producers.Topic)
	for partition, acknowledged := range producers.Acknowledged() {
		if ends[partition] != acknowledged {
			c.b.Fatalf("%s acknowledged %d records of partition %d, and has %d",
				c.product, acknowledged, partition, ends[partition])
		}
	}
}

func (c *contender) readers(topic string, connections int) *load.Readers {
	readers, err := load.NewReaders(drive.Context(c.b), c.client, topic, connections)
	drive.Must(c.b, err)
	c.b.Cleanup(readers.Close)
	return readers
}

// readBack fetches all that was acknowledged from the given offsets on, and checks every batch.
func (c *contender) readBack(producers *load.Producers, from map[int32]int64) {
	readers := c.readers(producers.Topic, 2)
	readers.Verify = true
	_, err := readers.Run(from, producers.Acknowledged(), load.Limit{})
	drive.Must(c.b, err)
}
