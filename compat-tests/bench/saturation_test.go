package bench

import (
	"time"

	"github.com/ottla-dev/ottla/compat-tests/internal/load"
)

// A round ends before the kernel would make a broker wait for the disk.
const (
	roundTime  = 2 * time.Second
	roundBytes = 900 << 20
)

// The numbers of records that fill a batch.
const recordsIn16KiB, recordsIn256KiB = 148, 2383

// saturatingWorkloads returns those in which the load generator goes flat out.
func saturatingWorkloads() []workload {
	medium := load.Shape{Connections: 4, InFlight: 5, Batches: 1, Records: recordsIn16KiB}
	large, zstd, replicated := medium, medium, medium
	large.Records, zstd.Zstd, replicated.Connections = recordsIn256KiB, true, 3
	targets := func(rate, cpu float64) []figure { return []figure{throughput(rate), cpuPerRecord(cpu)} }
	return []workload{{
		name: "256k", title: "256 KiB batches", figures: targets(0.7, 1.5), inMemory: targets(1.7, 2.2),
		settings: promptDeletes(),
		prepare:  flood{shape: large, partitions: 16, recreated: true}.prepare,
	}, {
		name: "16k", title: "16 KiB batches", figures: targets(1, 2), inMemory: targets(2.5, 3.3),
		settings: promptDeletes(),
		prepare:  flood{shape: medium, partitions: 16, recreated: true}.prepare,
	}, {
		name: "zstd", title: "16 KiB batches, zstd", figures: targets(0, 0), inMemory: targets(1.8, 2.2),
		settings: promptDeletes(),
		prepare:  flood{shape: zstd, partitions: 16, recreated: true}.prepare,
	}, {
		name: "single", title: "One record a request", figures: targets(0.8, 1.2), inMemory: targets(1.3, 1.8),
		prepare: flood{shape: load.Shape{Connections: 64, InFlight: 1, Batches: 1, Records: 1}, partitions: 16}.prepare,
	}, {
		name: "keyed", title: "Keyed, 1,000 partitions", figures: targets(2.5, 3), inMemory: targets(4, 5),
		prepare: flood{
			shape: load.Shape{Connections: 8, InFlight: 5, Batches: 50, Records: 2, Keyed: true}, partitions: 1000,
		}.prepare,
	}, {
		name: "flush", title: "Beside Kafka with flush.messages=1", figures: targets(5, 0),
		prepare: flood{
			shape: load.Shape{Connections: 8, InFlight: 5, Batches: 1, Records: 10}, partitions: 4,
			kafkaSettings: map[string]string{"flush.messages": "1"},
		}.prepare,
	}, {
		name: "replicated-16k", title: "Three replicas, 16 KiB batches", figures: targets(2, 3), inMemory: targets(4, 4),
		nodes: 3, settings: promptDeletes(),
		prepare: flood{shape: replicated, partitions: 12, recreated: true}.prepare,
	}, {
		name: "replicated-single", title: "Three replicas, one record a request", nodes: 3,
		figures: targets(2.5, 3), inMemory: targets(5, 5),
		prepare: flood{shape: load.Shape{Connections: 3, InFlight: 5, Batches: 1, Records: 1}, partitions: 12}.prepare,
	}, {
		name: "replay", title: "Replay from the page cache", figures: targets(1, 1.1),
		prepare: func(c *contender) func() sample { return prepareReplay(c, medium) },
	}}
}

// A flood is producers that write to one topic as fast as it takes their records.
type flood struct {
	shape         load.Shape
	partitions    int32
	kafkaSettings map[string]string // of the topic, on Kafka alone
	recreated     bool              // each round has a new topic
}

func (f flood) prepare(c *contender) func() sample {
	copies := int64(len(c.cluster.Addrs()))
	var settings map[string]string
	if c.product.IsKafka() {
		settings = f.kafkaSettings
	}
	var producers *load.Producers
	var from map[int32]int64 // where the latest round began
	expected, counted := int64(roundBytes), 0
	c.finally(func() { c.readBack(producers, from) })
	discard := func() {
		if producers != nil && f.recreated {
			producers.Close()
			c.removeTopic(producers.Topic)
			producers = nil
		}
	}
	return func() sample {
		discard()
		if producers == nil {
			producers = c.producers(c.newTopic(f.partitions, settings), f.shape)
			c.produce(producers, f.opening(copies))
		}
		from = producers.Acknowledged()
		c.warmMemory(expected * 5 / 4)
		s, o := c.produce(producers, load.Limit{Duration: roundTime, Bytes: roundBytes / copies})
		expected = o.Bytes * copies
		if !c.warming {
			counted++
		}
		if counted != *rounds { // the last is read back; no other need ever reach the disk
			discard()
		}
		return s
	}
}

// opening is a run that touches every partition, so that the round after it finds the files open
// and the followers fetching. They learn of a new topic as much as half a second late.
func (f flood) opening(brokers int64) load.Limit {
	const recordSize = 110
	return load.Limit{Bytes: 2 * brokers * int64(int(f.partitions)*f.shape.Records*recordSize)}
}

func prepareReplay(c *contender, shape load.Shape) func() sample {
	producers := c.producers(c.newTopic(16, nil), shape)
	c.produce(producers, load.Limit{Bytes: roundBytes})
	writeBack()
	c.finally(func() { c.readBack(producers, nil) })
	readers, ends := c.readers(producers.Topic, 4), producers.Acknowledged()
	return func() sample {
		s, _ := c.rates(func() (load.Outcome, error) { return readers.Run(nil, ends, load.Limit{Duration: roundTime}) })
		return s
	}
}
