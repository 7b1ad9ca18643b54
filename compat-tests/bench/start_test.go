package bench

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const startFigure, memoryFigure = "time", "resident memory"

func residentMemory(target float64) figure {
	return figure{name: memoryFigure, unit: "MB", target: target}
}

func startWorkload() workload {
	return workload{
		name: "start", title: "From an empty directory to a record read in a group", ownCluster: true, cold: true,
		figures: []figure{{name: startFigure, unit: "ms", target: 20}, residentMemory(10)},
		prepare: func(c *contender) func() sample {
			install(c)
			return func() sample { return firstRecord(c) }
		},
	}
}

// install builds or downloads the product, which a first start would otherwise do.
func install(c *contender) {
	if c.product.IsKafka() {
		drive.Run(c.b, harness.KafkaCommand(c.b.Context(), c.product, "install"))
		return
	}
	_, err := harness.OttlaBinary()
	drive.Must(c.b, err)
}

// firstRecord starts a broker, which for Kafka includes the format step, and at once its clients.
func firstRecord(c *contender) sample {
	const topic, value, pause = "first", "hello", 10 * time.Millisecond
	c.lay(harness.Options{})
	defer c.stop()
	client := func(options ...kgo.Opt) *kgo.Client {
		return drive.Franz(c.b, c.cluster, append(options, kgo.MetadataMinAge(pause), kgo.RequestRetries(1<<20),
			kgo.RetryBackoffFn(func(int) time.Duration { return pause }))...)
	}
	ctx, start := drive.Context(c.b), time.Now()
	drive.Must(c.b, c.cluster.Node(1).Spawn())
	producer := client(kgo.AllowAutoTopicCreation())
	defer producer.Close()
	drive.Must(c.b, producer.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
	consumer := client(kgo.ConsumeTopics(topic), kgo.ConsumerGroup(topic))
	defer consumer.Close()
	fetches := consumer.PollFetches(ctx)
	for fetches.NumRecords() == 0 && rejoins(fetches) {
		fetches = consumer.PollFetches(ctx)
	}
	elapsed := time.Since(start)
	if records := fetches.Records(); len(records) != 1 || string(records[0].Value) != value {
		c.b.Fatalf("the group read %d records: %v", len(records), fetches.Err())
	}
	return sample{startFigure: elapsed.Seconds() * 1e3, memoryFigure: c.resident() / megabyte}
}
