package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	maxBufferedBytes = 64 << 20
	// jsonGrowth is the most bytes of JSON that one byte of a record can take.
	jsonGrowth = len(`\u0000`)
)

// A produceRun is one run of "ottla produce".
type produceRun struct {
	key, keySeparator        string
	headerFlags              []string
	partition, maxBytes      int32
	input, acks, compression string
	tombstones               bool

	topic   string
	hasKey  bool
	headers []kgo.RecordHeader

	sent, acknowledged, bytesRead atomic.Int64
}

func newProduceCommand(a *app) *cobra.Command {
	var p produceRun
	cmd := &cobra.Command{
		Use:   "produce TOPIC [VALUE...]",
		Short: "Write records to a topic",
		Long: `Write records to a topic: one for each VALUE, or else for each line of standard input.

It succeeds only if every record is acknowledged, and stops at the first that is not. A topic
that does not exist is created, if the broker allows that.`,
		Example: `  ottla produce greetings hello --key en --header source=cli
  ottla produce prices --key-separator , < prices.csv
  ottla consume orders --output json | ottla produce orders-copy --input json`,
		Args: func(cmd *cobra.Command, args []string) error { return argCount(1, 1)(cmd, args[:min(len(args), 1)]) },

		ValidArgsFunction: a.complete((*clientSession).topicNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := p.prepare(cmd, args[0]); err != nil {
				return err
			}
			s, err := a.open(cmd, p.options(cmd)...)
			if err != nil {
				return err
			}
			defer s.close()
			if err := s.explain(p.run(s, args[1:])); err != nil {
				return fmt.Errorf("%w (%s acknowledged)", err, countOf(p.acknowledged.Load(), "record"))
			}
			return a.format.print(cmd.OutOrStdout(), produced{p.topic, p.acknowledged.Load()})
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&p.key, "key", "k", "", "give every record this `KEY`")
	flags.StringVar(&p.keySeparator, "key-separator", "", "take what comes before the first `TEXT` in a line as its key")
	flags.StringArrayVarP(&p.headerFlags, "header", "H", nil, "give every record the header `name=value`; may be repeated")
	flags.Int32VarP(&p.partition, "partition", "p", 0, "write to partition `N` (default: chosen by key, as Java's producer does)")
	flags.BoolVar(&p.tombstones, "tombstones", false, "write an empty value as null, which deletes its key from a compacted topic")
	flags.Int32Var(&p.maxBytes, "max-bytes", 1<<20, "send batches, and so records, of up to `N` bytes")
	registerChoice(cmd, &p.input, "input", "read lines as", "text", "json")
	registerChoice(cmd, &p.acks, "acks", "wait for these replicas", "all", "1")
	registerChoice(cmd, &p.compression, "compression", "compress with", "none", "gzip", "snappy", "lz4", "zstd")
	return cmd
}

type produced struct {
	Topic   string `json:"topic"`
	Records int64  `json:"records"`
}

func (r produced) render(p *page) {
	p.line("Produced %s to %s.", countOf(r.Records, "record"), r.Topic)
}

func (p *produceRun) prepare(cmd *cobra.Command, topic string) error {
	p.topic, p.hasKey = topic, cmd.Flag("key").Changed
	for _, pair := range p.headerFlags {
		name, value, found := strings.Cut(pair, "=")
		if !found {
			return usagef("--header is %q but must be name=value", pair)
		}
		p.headers = append(p.headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	}
	switch {
	case p.maxBytes < 1024 || p.maxBytes > maxBufferedBytes:
		return usagef("--max-bytes is %d but must be from 1024 to %d", p.maxBytes, maxBufferedBytes)
	case p.partition < 0:
		return usagef("--partition is %d but cannot be negative", p.partition)
	case p.input == "json" && (p.hasKey || p.keySeparator != ""):
		return usagef("with --input json, each record brings its own key")
	}
	return checkExclusive(cmd, "key", "key-separator")
}

func (p *produceRun) options(cmd *cobra.Command) []kgo.Opt {
	codec := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}[p.compression]
	options := []kgo.Opt{
		kgo.DefaultProduceTopic(p.topic), kgo.AllowAutoTopicCreation(), kgo.ProducerBatchCompression(codec),
		kgo.ProducerBatchMaxBytes(p.maxBytes), kgo.MaxBufferedBytes(maxBufferedBytes),
	}
	if cmd.Flag("partition").Changed {
		options = append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	if p.acks == "1" {
		options = append(options, kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite())
	}
	return options
}

// run produces the records. The sending can block on the input or in retries, so it gets its own
// goroutine. run shows the progress, and fails if records are outstanding and none is acknowledged for
// --timeout.
func (p *produceRun) run(s *clientSession, values []string) error {
	ctx, abort := context.WithCancelCause(s.cmd.Context())
	defer abort(nil)
	if s.cmd.Flag("partition").Changed {
		if err := p.checkPartition(ctx, s); err != nil {
			return err
		}
	}
	var bar *progress
	if in := s.cmd.InOrStdin(); len(values) == 0 && isTerminal(in) {
		warn(s.cmd, "each line is a record; end with Ctrl-D")
	} else if len(values) == 0 {
		bar = newProgress(s.cmd.ErrOrStderr(), "producing", sizeOf(in), inBytes)
		defer bar.end()
	}
	done := make(chan error, 1)
	// A read of the input cannot be interrupted, so this goroutine may last until the process exits.
	go func() { done <- p.send(ctx, abort, s, values) }()

	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	for seen, since := int64(0), time.Now(); ; {
		select {
		case err := <-done:
			return errors.Join(context.Cause(ctx), err)
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ticker.C:
		}
		bar.set(p.bytesRead.Load())
		if now := p.acknowledged.Load(); now > seen || now == p.sent.Load() {
			seen, since = now, time.Now()
		} else if time.Since(since) > s.timeout {
			return fmt.Errorf("write to %q: %w", p.topic, context.DeadlineExceeded)
		}
	}
}

func (p *produceRun) checkPartition(ctx context.Context, s *clientSession) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	topic, err := s.topic(ctx, p.topic)
	if err == nil {
		_, err = partitionsOf(topic, []int32{p.partition})
	}
	return err
}

// send produces a record for each value or, without values, for each line of the input. If a line is
// invalid, it waits for the records before that line and returns the error. If a record fails, it calls
// abort.
func (p *produceRun) send(ctx context.Context, abort context.CancelCauseFunc, s *clientSession, values []string) error {
	var number int
	each := func(line []byte) error {
		number++
		if p.input == "json" && len(bytes.TrimSpace(line)) == 0 {
			return nil
		}
		record, err := p.parse(line)
		if err != nil {
			return err
		}
		// Check the size here, so that nothing after this line is sent. The client would report it too
		// late.
		if batchBytes(record) > int(p.maxBytes) {
			return errors.New("its batch is larger than --max-bytes")
		}
		p.sent.Add(1)
		lineNumber := number
		s.client.Produce(ctx, record, func(_ *kgo.Record, err error) {
			if err == nil {
				p.acknowledged.Add(1)
			} else {
				abort(p.recordError(lineNumber, err))
			}
		})
		return ctx.Err()
	}
	var err error
	if len(values) == 0 {
		err = p.scan(s.cmd.InOrStdin(), each)
		if errors.Is(err, bufio.ErrTooLong) {
			number++
			err = errors.New("it is longer than --max-bytes")
		}
	}
	for i := 0; i < len(values) && err == nil; i++ {
		err = each([]byte(values[i]))
	}
	_ = s.client.Flush(ctx) // Flush fails only if ctx has ended
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("line %d: %w", number, err)
	}
	return nil
}

// batchBytes returns an upper bound on the size of a batch that holds only r.
func batchBytes(r *kgo.Record) int {
	const framing, perHeader = 90, 10
	size := framing + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += perHeader + len(h.Key) + len(h.Value)
	}
	return size
}

func (p *produceRun) recordError(line int, err error) error {
	switch {
	case hasErrorCode(err, kerr.UnknownTopicOrPartition):
		return failf(exitNotFound, "topic %q does not exist: see ottla topic create", p.topic)
	case hasErrorCode(err, kerr.MessageTooLarge):
		return fmt.Errorf("line %d: its batch is larger than the topic's max.message.bytes", line)
	}
	return fmt.Errorf("line %d: %w", line, err)
}

func (p *produceRun) scan(in io.Reader, each func(line []byte) error) error {
	lines, longest := bufio.NewScanner(in), int(p.maxBytes)
	if p.input == "json" {
		longest *= jsonGrowth
	}
	lines.Buffer(nil, longest)
	for lines.Scan() {
		p.bytesRead.Add(int64(len(lines.Bytes())) + 1)
		if err := each(lines.Bytes()); err != nil {
			return err
		}
	}
	return lines.Err()
}

func (p *produceRun) parse(line []byte) (r *kgo.Record, err error) {
	if p.input == "json" {
		r, err = decodeRecord(line)
		if err != nil {
			return nil, err
		}
	} else {
		r = &kgo.Record{Value: append([]byte{}, line...)}
	}
	if p.hasKey {
		r.Key = []byte(p.key)
	} else if p.keySeparator != "" {
		var found bool
		r.Key, r.Value, found = bytes.Cut(r.Value, []byte(p.keySeparator))
		if !found {
			return nil, fmt.Errorf("it has no %q to end its key", p.keySeparator)
		}
	}
	if p.tombstones && len(r.Value) == 0 {
		r.Value = nil
	}
	r.Partition, r.Headers = p.partition, slices.Concat(r.Headers, p.headers)
	return r, nil
}
