// Package transactions runs exactly-once applications on three brokers, kills the applications and
// the brokers, and counts what comes out.
package transactions

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const (
	input, output = "input", "output"
	partitions    = 4
	// maxInput bounds a run that makes no progress.
	maxInput = 100_000
)

// A pipeline feeds an application that must turn each input into the next number of one output key:
// read_committed consumers see 1, 2, 3 and so on under every key.
type pipeline struct {
	t       *testing.T
	cluster *harness.Cluster
	own     *drive.Client
	reader  *kgo.Client
	apps    map[string]*drive.Program

	stopFeeding func() error
	mu          sync.Mutex
	fed         map[string]int // by output key
	read        map[string]int
}

// A source returns the i-th input, and the output key that it counts under.
type source func(i int) (r *kgo.Record, outputKey string)

func newPipeline(t *testing.T, next source) *pipeline {
	t.Parallel()
	cluster := harness.Start(t, harness.Options{Nodes: 3, Settings: map[string]string{
		"group.initial.rebalance.delay.ms": "0",
	}})
	p := &pipeline{
		t: t, cluster: cluster, own: drive.Connect(t, cluster),
		apps: map[string]*drive.Program{}, fed: map[string]int{}, read: map[string]int{},
	}
	p.own.CreateTopic(input, partitions, nil)
	p.own.CreateTopic(output, partitions, nil)
	p.reader = drive.Franz(t, cluster, kgo.ConsumeTopics(output),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(500*time.Millisecond))

	producer, ended := drive.Franz(t, cluster, kgo.DefaultProduceTopic(input)), make(chan error, 1)
	feeding, stop := context.WithCancel(t.Context())
	go func() { ended <- p.feed(feeding, producer, next) }()
	p.stopFeeding = func() error { stop(); return <-ended }
	return p
}

func (p *pipeline) feed(feeding context.Context, producer *kgo.Client, next source) error {
	const burst, pause = 10, 50 * time.Millisecond
	for i := 0; i < maxInput && feeding.Err() == nil; time.Sleep(pause) {
		var records []*kgo.Record
		p.mu.Lock()
		for ; len(records) < burst; i++ {
			r, key := next(i)
			records = append(records, r)
			p.fed[key]++
		}
		p.mu.Unlock()
		if err := producer.ProduceSync(p.t.Context(), records...).FirstErr(); err != nil {
			return err
		}
	}
	return nil
}

// catchUp waits until the application has got well past all that has been fed so far.
func (p *pipeline) catchUp() {
	p.t.Helper()
	began := time.Now()
	p.readUntil(100)
	p.t.Logf("caught up after %v", time.Since(began).Round(100*time.Millisecond))
}

// readUntil reads and checks as many records as have been fed, and some more.
func (p *pipeline) readUntil(more int) (total int) {
	p.t.Helper()
	total = more
	p.mu.Lock()
	for _, count := range p.fed {
		total += count
	}
	p.mu.Unlock()
	drive.Eventually(p.t, func(ctx context.Context) error {
		for _, app := range p.apps {
			app.MustBeRunning()
		}
		if read := p.poll(ctx); read < total {
			return fmt.Errorf("%d of %d records have come out", read, total)
		}
		return nil
	})
	return total
}

func (p *pipeline) poll(ctx context.Context) (total int) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	fetches := p.reader.PollFetches(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	for r := range fetches.RecordsAll() {
		key := string(r.Key)
		p.read[key]++
		if string(r.Value) != strconv.Itoa(p.read[key]) || p.read[key] > p.fed[key] {
			p.t.Fatalf("offset %d of partition %d counts %s as %s, after %d of %d",
				r.Offset, r.Partition, key, r.Value, p.read[key]-1, p.fed[key])
		}
	}
	for _, count := range p.read {
		total += count
	}
	return total
}

// killBrokers kills each broker in turn, and so every coordinator and leader. The application has
// to get on without it.
func (p *pipeline) killBrokers() {
	p.t.Helper()
	for _, node := range p.cluster.Nodes() {
		p.t.Logf("broker %d is killed", node.ID())
		drive.Must(p.t, node.Kill())
		p.catchUp()
		drive.Must(p.t, node.Start())
		p.own.AwaitInSync()
		p.catchUp()
	}
}

// finish ends the input, and requires exactly its outputs, with no transaction left open. It returns
// how many aborted records the reader has skipped.
func (p *pipeline) finish() (aborted int) {
	p.t.Helper()
	drive.Must(p.t, p.stopFeeding())
	total := p.readUntil(0)
	drive.Eventually(p.t, func(ctx context.Context) error {
		stable, err := p.own.Admin.ListCommittedOffsets(ctx, output)
		for partition, end := range p.own.EndOffsets(output) {
			if at := stable[output][partition].Offset; at != end {
				err = fmt.Errorf("partition %d is stable up to %d of %d", partition, at, end)
			}
		}
		return err
	})
	p.poll(p.t.Context())
	aborted = -total
	p.own.Scan(output, func(*kgo.Record) { aborted++ })
	p.t.Logf("%d records came out exactly once, beside %d aborted ones", total, aborted)
	return aborted
}
