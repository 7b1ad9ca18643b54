package bench

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// The pauses between a pacer's records. Three JVMs that have just started fall behind on two cores
// at a few hundred requests a second, and then it is that which is measured.
const javaPace, pace = 10 * time.Millisecond, 50 * time.Millisecond

// A pacer is a producer that sends numbered records of 100 bytes to each partition in turn, whether
// or not the earlier ones have been acknowledged, and notes how long each waits.
//
// One that is a program takes the topic, its partitions, the pace in milliseconds, and settings as
// name=value. For each record it prints the number, the times of sending and of the outcome in Unix
// milliseconds, and whether that was a success.
type pacer struct {
	name string
	stop func()

	mu       sync.Mutex
	line     []byte          // not yet complete
	early    map[int]outcome // ahead of a record that still waits
	outcomes []outcome       // by number
}

type outcome struct {
	sent, ended time.Time
	ok          bool
}

// startPrograms starts pacers on Java and on librdkafka, with their defaults but for the scenario's
// request timeout.
func startPrograms(b *testing.B, c *harness.Cluster, s scenario) []*pacer {
	args := func(program string, pace time.Duration) []string {
		return []string{program, failoverTopic, fmt.Sprint(s.partitions), fmt.Sprint(pace.Milliseconds()),
			"bootstrap.servers=" + c.Bootstrap()}
	}
	java := harness.KafkaCommand(b.Context(), harness.Kafka44, args("Pacer.java", javaPace)...)
	python := drive.Pinned("python", args("pacer.py", pace)...)
	if ms := s.requestTimeout.Milliseconds(); ms > 0 {
		java.Args = append(java.Args, fmt.Sprint("request.timeout.ms=", ms))
		// librdkafka sends one timeout to the broker, and hangs up by another.
		python.Args = append(python.Args, fmt.Sprint("request.timeout.ms=", ms), fmt.Sprint("socket.timeout.ms=", ms))
	}
	return []*pacer{startProgram(b, "Java", java), startProgram(b, "librdkafka", python)}
}

func startProgram(b *testing.B, name string, cmd *exec.Cmd) *pacer {
	p := &pacer{name: name, early: map[int]outcome{}}
	cmd.Stdout = p
	p.stop = drive.Start(b, cmd).Kill
	return p
}

func startFranz(b *testing.B, c *harness.Cluster, s scenario) *pacer {
	options := []kgo.Opt{kgo.SeedBrokers(c.Addrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner())}
	if s.requestTimeout > 0 { // it hangs up after the sum of the two
		options = append(options,
			kgo.ProduceRequestTimeout(s.requestTimeout/2), kgo.RequestTimeoutOverhead(s.requestTimeout/2))
	}
	client, err := kgo.NewClient(options...)
	drive.Must(b, err)
	ctx, cancel := context.WithCancel(b.Context())
	var sending sync.WaitGroup
	p := &pacer{name: "franz-go", early: map[int]outcome{}, stop: func() {
		cancel()
		sending.Wait()
		client.Close()
	}}
	sending.Go(func() {
		for number := 0; ctx.Err() == nil; number++ {
			sent := time.Now()
			record := &kgo.Record{Topic: failoverTopic, Partition: int32(number % s.partitions), Value: make([]byte, 100)}
			client.Produce(ctx, record, func(_ *kgo.Record, err error) {
				p.note(number, outcome{sent, time.Now(), err == nil})
			})
			time.Sleep(pace)
		}
	})
	return p
}

// Write takes a program's output.
func (p *pacer) Write(data []byte) (int, error) {
	p.line = append(p.line, data...)
	for {
		line, rest, whole := bytes.Cut(p.line, []byte("\n"))
		if !whole {
			return len(data), nil
		}
		var number int
		var sent, ended int64
		var ok bool
		if _, err := fmt.Sscan(string(line), &number, &sent, &ended, &ok); err != nil {
			return 0, fmt.Errorf("the %s pacer printed %q: %w", p.name, line, err)
		}
		p.note(number, outcome{time.UnixMilli(sent), time.UnixMilli(ended), ok})
		p.line = rest
	}
}

func (p *pacer) note(number int, o outcome) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.early[number] = o
	for next, ok := p.early[len(p.outcomes)]; ok; next, ok = p.early[len(p.outcomes)] {
		delete(p.early, len(p.outcomes))
		p.outcomes = append(p.outcomes, next)
	}
}

// through returns the time up to which every record that was sent has its outcome.
func (p *pacer) through() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.outcomes) == 0 {
		return time.Time{}
	}
	return p.outcomes[len(p.outcomes)-1].sent
}

// since returns the longest wait, and the failures, of the records that had no outcome by then.
func (p *pacer) since(start time.Time) (longest time.Duration, failures int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, o := range p.outcomes {
		if o.ended.After(start) {
			longest = max(longest, o.ended.Sub(o.sent))
			if !o.ok {
				failures++
			}
		}
	}
	return longest, failures
}
