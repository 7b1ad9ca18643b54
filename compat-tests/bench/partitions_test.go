package bench

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
	"github.com/ottla-dev/ottla/compat-tests/internal/load"
)

// widePartitions is the size of each topic in these workloads.
const widePartitions = 5000

const (
	creationFigure, restartFigure = "creation", "serving again after kill -9"
	changeFigure, idleFigure      = "CPU of a metadata change", "idle CPU at 50,000"
)

// partitionWorkloads returns those with thousands of partitions on one broker.
func partitionWorkloads() []workload {
	medium := load.Shape{Connections: 4, InFlight: 5, Batches: 1, Records: recordsIn16KiB}
	return []workload{{
		name: "partitions", title: "5,000 partitions", ownCluster: true, cold: true,
		figures: []figure{
			{name: creationFigure, unit: "s", target: 5}, residentMemory(4), {name: restartFigure, unit: "s", target: 10},
		},
		prepare: func(c *contender) func() sample { return func() sample { return wideLife(c, medium) } },
	}, {
		name: "partitions-16k", title: "16 KiB batches over 5,000 partitions", ottlaOnly: true,
		figures: []figure{
			{name: throughputFigure, unit: "records/s", higher: true, bound: 2e6}, cpuPerRecord(0), residentMemory(0),
		},
		prepare: func(c *contender) func() sample {
			round := flood{shape: medium, partitions: widePartitions}.prepare(c)
			return func() sample {
				writeBack()
				s := round()
				s[memoryFigure] = c.resident() / megabyte
				return s
			}
		},
	}, {
		name: "partitions-50k", title: "50,000 partitions against 5,000", ottlaOnly: true, ownCluster: true, cold: true,
		figures: growthFigures(), prepare: prepareGrowth,
	}}
}

// wideLife creates a topic on a new broker, gives each partition four batches, and kills the broker.
func wideLife(c *contender, shape load.Shape) sample {
	w := startWide(c)
	defer w.abandon()
	s := sample{creationFigure: w.create(1).Seconds()}
	w.fill(shape)
	s[memoryFigure] = c.resident() / megabyte
	s[restartFigure] = w.killAndRestart().Seconds()
	return s
}

// growing are the costs that should be about the same with ten times the partitions.
var growing = []figure{
	{name: creationFigure, unit: "µs/partition"},
	{name: restartFigure, unit: "µs/partition"},
	{name: memoryFigure, unit: "bytes/partition"},
	{name: changeFigure, unit: "µs"},
}

const atLarge, asRatio = " at 50,000", ", 50,000 against 5,000"

func growthFigures() (figures []figure) {
	for _, f := range growing {
		figures = append(figures, figure{name: f.name + atLarge, unit: f.unit}, figure{name: f.name + asRatio, bound: 1.5})
	}
	return append(figures, figure{name: idleFigure, unit: "% of a core", bound: 1})
}

// prepareGrowth starts a broker that stays idle through all the rounds, so that its rarer chores
// count too.
func prepareGrowth(c *contender) func() sample {
	idle := &contender{b: c.b, product: c.product}
	resting := startWide(idle)
	c.b.Cleanup(idle.stop)
	c.finally(resting.abandon)
	resting.create(10)
	return func() sample {
		var small, large sample
		elapsed, cpu := idle.measure(func() { small, large = costsAt(c, 1), costsAt(c, 10) })
		s := sample{idleFigure: 100 * cpu.Seconds() / elapsed.Seconds()}
		for _, f := range growing {
			s[f.name+atLarge], s[f.name+asRatio] = large[f.name], large[f.name]/small[f.name]
		}
		return s
	}
}

func costsAt(c *contender, topics int) sample {
	w := startWide(c)
	defer w.abandon()
	partitions, empty := float64(topics*widePartitions), c.resident()
	s := sample{creationFigure: w.create(topics).Seconds() * 1e6 / partitions}
	s[changeFigure] = w.changeMetadata().Seconds() * 1e6
	w.fill(load.Shape{Connections: 1, InFlight: 5, Batches: 10, Records: 10})
	s[memoryFigure] = (c.resident() - empty) / partitions
	s[restartFigure] = w.killAndRestart().Seconds() * 1e6 / partitions
	return s
}

// A wide is a broker of one round, with wide topics.
type wide struct {
	*contender
	ends map[string]map[int32]int64 // what each topic's partitions have acknowledged
}

func startWide(c *contender) wide {
	writeBack()
	c.start(harness.Options{})
	return wide{c, map[string]map[int32]int64{}}
}

// abandon kills the broker and empties its files, before the kernel writes them. They are removed
// only when the workload ends: ext4 can be slow to make files just after many were removed.
func (w wide) abandon() {
	cluster, data := w.cluster, w.cluster.Node(1).DataDir()
	w.b.Cleanup(func() { drive.Must(w.b, errors.Join(sideBySide(data, "*", os.RemoveAll), cluster.Close())) })
	drive.Must(w.b, cluster.KillAll())
	w.leave()
	drive.Must(w.b, sideBySide(data, "wide-*/*", func(path string) error { return os.Truncate(path, 0) }))
}

// sideBySide works on many files at once, since a disk may be told of each block that is freed.
func sideBySide(dir, pattern string, work func(path string) error) error {
	paths, _ := filepath.Glob(filepath.Join(dir, pattern)) // the patterns are valid
	errs := make([]error, 16)
	var group sync.WaitGroup
	for worker := range errs {
		group.Go(func() {
			for i := worker; i < len(paths) && errs[worker] == nil; i += len(errs) {
				errs[worker] = work(paths[i])
			}
		})
	}
	group.Wait()
	return errors.Join(errs...)
}

// create returns how long it takes until all partitions of as many new topics are served.
func (w wide) create(topics int) time.Duration {
	start := time.Now()
	for i := range topics {
		topic := fmt.Sprint("wide-", i)
		_, err := w.own.Admin.CreateTopic(drive.Context(w.b), widePartitions, 1, nil, topic)
		drive.Must(w.b, err)
		w.ends[topic] = nil
	}
	w.awaitServed()
	return time.Since(start)
}

// fill has each connection write one batch to every partition.
func (w wide) fill(shape load.Shape) {
	for _, topic := range slices.Sorted(maps.Keys(w.ends)) {
		producers := w.producers(topic, shape)
		bytes := widePartitions * int64(shape.Connections) * producers.BatchSize()
		w.warmMemory(bytes * 5 / 4)
		w.produce(producers, load.Limit{Bytes: bytes})
		producers.Close()
		w.ends[topic] = producers.Acknowledged()
	}
}

// killAndRestart returns how long it takes until every partition is served with all its records.
func (w wide) killAndRestart() time.Duration {
	node := w.cluster.Node(1)
	drive.Must(w.b, node.Kill())
	start := time.Now()
	drive.Must(w.b, node.Spawn())
	w.awaitServed()
	return time.Since(start)
}

// awaitServed asks for a single partition until that is served, and only then for all, so as not to
// slow the broker down.
func (w wide) awaitServed() {
	ctx := drive.Context(w.b)
	for topic := range w.ends {
		waiting := make([]int32, widePartitions)
		for i := range waiting {
			waiting[i] = int32(i)
		}
		for len(waiting) > 0 {
			switch unserved, err := w.unserved(ctx, topic, waiting[len(waiting)-1:]); {
			case len(unserved) == 0:
				waiting, _ = w.unserved(ctx, topic, waiting) // the next question meets the error again
			case ctx.Err() != nil:
				w.b.Fatalf("%d partitions of %s are not served: %v", len(waiting), topic, err)
			default:
				time.Sleep(10 * time.Millisecond)
			}
		}
	}
}

// unserved returns the partitions whose end the broker cannot give yet, and a reason.
func (w wide) unserved(ctx context.Context, topic string, partitions []int32) (unserved []int32, reason error) {
	asked := kmsg.ListOffsetsRequestTopic{Topic: topic}
	for _, partition := range partitions {
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp = partition, -1
		asked.Partitions = append(asked.Partitions, p)
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = []kmsg.ListOffsetsRequestTopic{asked}
	resp, err := req.RequestWith(ctx, w.client.SeedBrokers()[0])
	if err != nil {
		return partitions, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != len(partitions) {
		return partitions, errors.New("the response does not match its request")
	}
	for _, p := range resp.Topics[0].Partitions {
		if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
			unserved, reason = append(unserved, p.Partition), err
		} else if want := w.ends[topic][p.Partition]; p.Offset != want {
			w.b.Fatalf("%s acknowledged %d records of %s-%d, and has %d", w.product, want, topic, p.Partition, p.Offset)
		}
	}
	return unserved, reason
}

// changeMetadata creates, alters and deletes topics of one partition, and returns the CPU time of a
// change, with all that follows in the background. There are enough for a snapshot of the metadata.
func (w wide) changeMetadata() time.Duration {
	const topics, changes = 1400, 3
	ctx, admin := drive.Context(w.b), w.own.Admin
	retention := []kadm.AlterConfig{{Name: "retention.ms", Value: new("1000000")}}
	_, cpu := w.measure(func() {
		for i := range topics {
			topic := fmt.Sprint("change-", i)
			_, err := admin.CreateTopic(ctx, 1, 1, nil, topic)
			drive.Must(w.b, err)
			altered, err := admin.AlterTopicConfigs(ctx, retention, topic)
			drive.Must(w.b, err)
			drive.Must(w.b, altered[0].Err)
			_, err = admin.DeleteTopic(ctx, topic)
			drive.Must(w.b, err)
		}
		drive.Eventually(w.b, func(context.Context) error {
			left, err := filepath.Glob(filepath.Join(w.cluster.Node(1).DataDir(), "*-delete"))
			if len(left) > 0 {
				return fmt.Errorf("the broker has not removed %s", left[0])
			}
			return err
		})
	})
	return cpu / (topics * changes)
}
