package drive

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// window is how many records a Writer may have unacknowledged.
const window = 2000

// A Writer is an idempotent acks=all producer that writes numbered records to each partition of a
// topic in turn, and remembers where each was said to be. A record that fails, fails the test.
type Writer struct {
	t       testing.TB
	client  *kgo.Client
	topic   string
	id      int
	stop    atomic.Bool
	writing sync.WaitGroup

	rounds  atomic.Int64 // begun
	failure atomic.Pointer[error]
	counts  []atomic.Int64 // of each partition's acknowledged records
	offsets [][]int64      // of the same; readable after Finish
}

// StartWriter starts a Writer that pauses between rounds of the partitions. The ids of a topic's
// writers count from 0.
func (c *Client) StartWriter(topic string, id int, pause time.Duration, options ...kgo.Opt) *Writer {
	c.t.Helper()
	w := &Writer{t: c.t, topic: topic, id: id}
	partitions := len(c.EndOffsets(topic))
	w.counts, w.offsets = make([]atomic.Int64, partitions), make([][]int64, partitions)
	w.client = c.another(append([]kgo.Opt{
		kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MaxBufferedRecords(window), kgo.ProducerBatchMaxBytes(16 << 10), kgo.ProducerLinger(0),
		// Otherwise the client would answer a refused sequence by starting over as a new producer.
		kgo.StopProducerOnDataLossDetected(),
	}, options...)...)
	w.writing.Go(func() {
		ctx, key := c.t.Context(), []byte(strconv.Itoa(id))
		for index := 0; !w.stop.Load() && ctx.Err() == nil; index++ {
			w.rounds.Add(1)
			for partition := range int32(partitions) {
				w.client.Produce(ctx, &kgo.Record{Partition: partition, Key: key, Value: value(index)}, w.done)
			}
			time.Sleep(pause)
		}
	})
	c.t.Cleanup(w.writing.Wait)
	return w
}

// value is the content of a writer's index-th record in any partition.
func value(index int) []byte { return []byte(strings.Repeat(strconv.Itoa(index)+" ", 1+index%30)) }

func (w *Writer) done(r *kgo.Record, err error) {
	if err != nil {
		w.failure.CompareAndSwap(nil, &err)
		w.stop.Store(true)
		return
	}
	w.offsets[r.Partition] = append(w.offsets[r.Partition], r.Offset)
	w.counts[r.Partition].Add(1)
}

func (w *Writer) mustNotHaveFailed() {
	w.t.Helper()
	if err := w.failure.Load(); err != nil {
		w.t.Fatalf("a record failed: %v", *err)
	}
}

// AwaitProgress waits until every partition has acknowledged records that are yet to be sent.
func (w *Writer) AwaitProgress() {
	w.t.Helper()
	ends := w.rounds.Load() + 1
	Eventually(w.t, func(context.Context) error {
		w.mustNotHaveFailed()
		for partition := range w.counts {
			if now := w.counts[partition].Load(); now < ends {
				return fmt.Errorf("the writer is stuck at %d records in partition %d, short of %d",
					now, partition, ends)
			}
		}
		return nil
	})
}

// Finish stops writing and waits for the last acknowledgement. It may be called again.
func (w *Writer) Finish() {
	w.t.Helper()
	w.stop.Store(true)
	Must(w.t, w.client.Flush(Context(w.t))) // frees a writer that waits for room
	w.writing.Wait()
	Must(w.t, w.client.Flush(Context(w.t)))
	w.mustNotHaveFailed()
}

// CheckWritten finishes a topic's writers, and requires it to hold exactly their acknowledged
// records, each where it was said to be. It returns their number.
func (c *Client) CheckWritten(writers ...*Writer) (total int64) {
	c.t.Helper()
	next := make([]map[int32]int, len(writers)) // by writer: the next record of each partition
	for _, w := range writers {
		w.Finish()
		next[w.id] = map[int32]int{}
	}
	ends := map[int32]int64{}
	c.scanTo(writers[0].topic, c.endsCovering(writers), func(r *kgo.Record) {
		if r.Offset != ends[r.Partition] {
			c.t.Fatalf("partition %d skips from offset %d to %d", r.Partition, ends[r.Partition], r.Offset)
		}
		ends[r.Partition]++
		id, err := strconv.Atoi(string(r.Key))
		Must(c.t, err)
		index := next[id][r.Partition]
		next[id][r.Partition]++
		offsets := writers[id].offsets[r.Partition]
		if index >= len(offsets) || offsets[index] != r.Offset || !bytes.Equal(r.Value, value(index)) {
			c.t.Fatalf("partition %d holds %.20q at offset %d, which is not writer %d's record %d",
				r.Partition, r.Value, r.Offset, id, index)
		}
	})
	for _, w := range writers {
		for partition, offsets := range w.offsets {
			if got := next[w.id][int32(partition)]; got != len(offsets) {
				c.t.Errorf("partition %d holds %d of writer %d's %d acknowledged records",
					partition, got, w.id, len(offsets))
			}
			total += int64(len(offsets))
		}
	}
	return total
}

// endsCovering returns end offsets that lie beyond all acknowledged records. A leader that has just
// woken from a freeze gives older ones, until it learns that it was replaced.
func (c *Client) endsCovering(writers []*Writer) (ends map[int32]int64) {
	c.t.Helper()
	Eventually(c.t, func(context.Context) error {
		ends = c.EndOffsets(writers[0].topic)
		for _, w := range writers {
			for partition, offsets := range w.offsets {
				if end := ends[int32(partition)]; len(offsets) > 0 && end <= offsets[len(offsets)-1] {
					return fmt.Errorf("partition %d ends at %d, but a record was acknowledged at %d",
						partition, end, offsets[len(offsets)-1])
				}
			}
		}
		return nil
	})
	return ends
}
