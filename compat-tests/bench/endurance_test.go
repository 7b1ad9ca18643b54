package bench

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/load"
)

var enduranceTime = flag.Duration("endurance", 10*time.Minute, "how long the endurance workload measures each product")

const (
	shortestEndurance = 30 * time.Second // in which retention has begun
	enduranceWarmUp   = 10 * time.Second // one round of it

	// Bytes a second.
	expiringRate, compactedRate, replayRate = 18e6, 2e6, 100e6
	historyBytes                            = 256 << 20

	medianFigure, p99Figure, p999Figure = "produce p50", "produce p99", "produce p99.9"
	growthFigure                        = "resident memory, last quarter against second"
	ownGrowthFigure                     = "anonymous memory, last quarter against second"
)

func enduranceWorkload() workload {
	settings := promptDeletes()
	settings["log.retention.check.interval.ms"], settings["log.cleaner.backoff.ms"] = "5000", "5000"
	return workload{
		name: "endurance", title: "20 MB/s with retention, compaction and a cold replay", apart: true, rounds: 1,
		settings: settings,
		figures: []figure{
			{name: medianFigure, unit: "ms"},
			{name: p99Figure, unit: "ms", target: 1},
			{name: p999Figure, unit: "ms"},
			residentMemory(0),
			{name: growthFigure}, // which moves as the kernel evicts the pages of the binary and reads them again
			{name: ownGrowthFigure, bound: 1.1},
		},
		prepare: func(c *contender) func() sample { return newEndurance(c).round },
	}
}

// An endurance is steady producers on a broker that has everything else to do too.
type endurance struct {
	*contender
	expiring, compacted, history *load.Producers
	replay                       *load.Readers
}

func newEndurance(c *contender) endurance {
	if *enduranceTime < shortestEndurance {
		c.b.Fatalf("-endurance must be at least %v", shortestEndurance)
	}
	plain := load.Shape{Connections: 4, InFlight: 5, Batches: 1, Records: recordsIn16KiB}
	keyed := load.Shape{Connections: 1, InFlight: 5, Batches: 1, Records: recordsIn16KiB, Keyed: true}
	e := endurance{
		contender: c,
		expiring: c.producers(c.newTopic(8, map[string]string{
			"segment.bytes": fmt.Sprint(16 << 20), "retention.bytes": fmt.Sprint(32 << 20),
		}), plain),
		compacted: c.producers(c.newTopic(4, map[string]string{
			"segment.bytes": fmt.Sprint(4 << 20), "cleanup.policy": "compact",
		}), keyed),
		history: c.producers(c.newTopic(8, nil), plain),
	}
	c.produce(e.history, load.Limit{Bytes: historyBytes})
	writeBack() // only clean pages can be evicted
	e.replay = c.readers(e.history.Topic, 1)
	c.finally(func() { c.readBack(e.history, nil) })
	return e
}

func (e endurance) round() sample {
	length := *enduranceTime
	if e.warming {
		length = enduranceWarmUp
	}
	before := e.progress()
	var expiring, compacted load.Outcome
	var replayed int64
	var errs [3]error
	var memory, anonymous []float64
	e.measure(func() {
		ctx, cancel := context.WithTimeout(e.b.Context(), length)
		defer cancel()
		var group sync.WaitGroup
		defer group.Wait()
		group.Go(func() { expiring, errs[0] = e.expiring.Run(paced(e.expiring, expiringRate, length)) })
		group.Go(func() { compacted, errs[1] = e.compacted.Run(paced(e.compacted, compactedRate, length)) })
		group.Go(func() { replayed, errs[2] = e.replayCold(ctx) })
		for ; ctx.Err() == nil; time.Sleep(time.Second) {
			memory = append(memory, e.resident()/megabyte)
			anonymous = append(anonymous, float64(e.counter("status", "RssAnon")))
		}
	})
	drive.Must(e.b, errors.Join(errs[:]...))
	e.checkStored(e.expiring)
	e.checkStored(e.compacted)
	if !e.warming {
		e.checkBusy(before, compacted.Bytes, replayed)
	}

	produced, quarter := load.Sum(expiring, compacted), len(memory)/4
	latency := func(share float64) float64 {
		return produced.Latencies[int(share*float64(len(produced.Latencies)))].Seconds() * 1e3
	}
	last := func(samples []float64) float64 { return median(samples[len(samples)-quarter:]) }
	growth := func(samples []float64) float64 { return last(samples) / median(samples[quarter:2*quarter]) }
	return sample{
		medianFigure: latency(0.5), p99Figure: latency(0.99), p999Figure: latency(0.999),
		memoryFigure: last(memory), growthFigure: growth(memory), ownGrowthFigure: growth(anonymous),
	}
}

func paced(producers *load.Producers, bytesPerSecond float64, length time.Duration) load.Limit {
	return load.Limit{Duration: length, Rate: bytesPerSecond / float64(producers.BatchSize()) * recordsIn16KiB}
}

// replayCold reads the history again and again, each time from the disk. It keeps to a rate, so that
// both products have the same to do.
func (e endurance) replayCold(ctx context.Context) (bytes int64, err error) {
	const step = 63 * recordsIn16KiB // a consumer's 1 MiB from each partition
	start, ends := time.Now(), e.history.Acknowledged()
	for offset := int64(0); ctx.Err() == nil; {
		if offset == 0 {
			for _, path := range e.segments(e.history) {
				if err := evict(path); err != nil {
					return bytes, err
				}
			}
		}
		from, to := map[int32]int64{}, map[int32]int64{}
		for partition, end := range ends {
			from[partition], to[partition] = offset, min(offset+step, end)
		}
		read, err := e.replay.Run(from, to, load.Limit{})
		if err != nil {
			return bytes, err
		}
		bytes, offset = bytes+read.Bytes, offset+step
		if read.Bytes == 0 {
			offset = 0
		}
		time.Sleep(time.Until(start.Add(time.Duration(float64(bytes) / replayRate * float64(time.Second)))))
	}
	return bytes, nil
}

// segments returns the data files of a topic.
func (e endurance) segments(of *load.Producers) []string {
	paths, _ := filepath.Glob(filepath.Join(e.cluster.Node(1).DataDir(), of.Topic+"-*", "*.log")) // the pattern is valid
	return paths
}

// A progress shows how far the broker has got with its other work.
type progress struct {
	starts         map[int32]int64 // of the expiring topic
	segments       map[string]bool // likewise
	compactedBytes int64
	readFromDisk   int64
}

func (e endurance) progress() progress {
	p := progress{starts: e.own.StartOffsets(e.expiring.Topic), segments: map[string]bool{}, readFromDisk: e.readFromDisk()}
	for _, path := range e.segments(e.expiring) {
		p.segments[path] = true
	}
	for _, path := range e.segments(e.compacted) {
		if info, err := os.Stat(path); err == nil { // or it has just been compacted
			p.compactedBytes += info.Size()
		}
	}
	return p
}

// checkBusy fails unless the broker really did all that the workload names.
func (e endurance) checkBusy(before progress, toCompact, replayed int64) {
	after, rolled := e.progress(), map[string]bool{}
	for path := range after.segments {
		if !before.segments[path] {
			rolled[filepath.Dir(path)] = true
		}
	}
	if len(rolled) != len(after.starts) {
		e.b.Fatalf("%s rolled a segment in only %d of %d partitions", e.product, len(rolled), len(after.starts))
	}
	for partition, start := range after.starts {
		if start <= before.starts[partition] {
			e.b.Fatalf("%s deleted nothing of partition %d", e.product, partition)
		}
	}
	grown, cold := after.compactedBytes-before.compactedBytes, after.readFromDisk-before.readFromDisk
	if grown > toCompact*2/3 {
		e.b.Fatalf("%s kept %d of the %d bytes that it was to compact", e.product, grown, toCompact)
	}
	if replayed < historyBytes || cold < replayed*3/4 {
		e.b.Fatalf("%s replayed %d bytes, and read %d from the disk", e.product, replayed, cold)
	}
	fmt.Printf("%s, %s: the compacted topic took %.0f MB and grew by %.0f MB; %.0f MB were replayed, and %.0f MB read from the disk\n",
		e.workload, shortName(e.product), float64(toCompact)/megabyte, float64(grown)/megabyte,
		float64(replayed)/megabyte, float64(cold)/megabyte)
}
