package bench

import (
	"regexp"
	"strconv"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// perfTestWorkloads returns those in which Kafka's own tools set the pace.
func perfTestWorkloads() []workload {
	return []workload{{
		name: "perf-produce", title: "Kafka's producer perf test",
		figures: []figure{throughput(1), cpuPerRecord(1.5)},
		prepare: func(c *contender) func() sample { return func() sample { return perfProduce(c) } },
	}}
}

// perfProduce fills a new topic, and removes it outside the measurement.
func perfProduce(c *contender) sample {
	const records, recordSize = 5_000_000, 100
	topic := c.newTopic(16, nil)
	producer := harness.KafkaCommand(c.b.Context(), harness.Kafka44, "producer-perf-test",
		"--bootstrap-server", c.cluster.Bootstrap(), "--topic", topic, "--throughput", "-1",
		"--num-records", strconv.Itoa(records), "--record-size", strconv.Itoa(recordSize))
	producer.Env = append(producer.Env, "KAFKA_TOOL_JVM=") // the full compiler, not a quick start

	c.warmMemory(records * recordSize * 5 / 4)
	var output string
	_, spent := c.measure(func() { output = drive.Run(c.b, producer) })

	stored := c.own.Written(topic)
	summary := regexp.MustCompile(`([\d.]+) records/sec.*99\.9th`).FindStringSubmatch(output)
	if stored != records || summary == nil {
		c.b.Fatalf("%s stored %d of %d records:\n%s", c.product, stored, records, output)
	}
	rate, err := strconv.ParseFloat(summary[1], 64)
	drive.Must(c.b, err)
	c.removeTopic(topic)
	return sample{throughputFigure: rate, cpuFigure: float64(spent) / records}
}
