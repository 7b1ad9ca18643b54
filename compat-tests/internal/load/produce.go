package load

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const produceVersion = 13

// A Shape describes the requests of idempotent acks=all producers. Values have 100 bytes.
type Shape struct {
	Connections int // each is a producer; they are dealt out to the leaders
	InFlight    int // requests on a connection
	Batches     int // in a request, for as many partitions; fewer if a leader has too few
	Records     int // in a batch
	Keyed       bool
	Zstd        bool
}

// Producers write to one topic. Each goes round all the partitions of its leader.
type Producers struct {
	Topic string
	all   []*producer
}

// NewProducers connects to the leaders that client knows of. The caller closes the result.
func NewProducers(ctx context.Context, client kmsg.Requestor, topic string, shape Shape) (*Producers, error) {
	if min(shape.Connections, shape.InFlight, shape.Batches, shape.Records) < 1 {
		return nil, fmt.Errorf("every count of a shape must be at least 1: %+v", shape)
	}
	leaders, err := findLeaders(ctx, client, topic)
	if err != nil {
		return nil, err
	}
	bodies, err := newBodies(shape)
	if err != nil {
		return nil, err
	}
	producers := &Producers{Topic: topic}
	for i := range shape.Connections {
		to := leaders[i%len(leaders)]
		count := len(to.partitions)
		p := &producer{
			shape: shape, bodies: bodies, share: float64(i) / float64(shape.Connections),
			sequences: make([]int32, count), acknowledged: make([]int64, slices.Max(to.partitions)+1),
			turn: i * count / shape.Connections,
		}
		p.shape.Batches = min(shape.Batches, count)
		p.identity, err = newIdentity(ctx, client)
		if err == nil {
			p.link, err = to.dial(ctx)
		}
		if err != nil {
			producers.Close()
			return nil, err
		}
		producers.all = append(producers.all, p)
	}
	return producers, nil
}

func newIdentity(ctx context.Context, client kmsg.Requestor) (identity, error) {
	for { // Kafka refuses until its controller has given it a block of ids
		resp, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, client)
		if err != nil {
			return identity{}, fmt.Errorf("get a producer id: %w", err)
		}
		if err := kerr.ErrorForCode(resp.ErrorCode); !kerr.IsRetriable(err) {
			return identity{resp.ProducerID, resp.ProducerEpoch}, err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// Run produces up to the limit, and then waits for the requests in flight.
func (ps *Producers) Run(limit Limit) (Outcome, error) {
	if limit.Duration <= 0 && limit.Bytes <= 0 {
		return Outcome{}, errors.New("a run of producers needs a duration or a number of bytes")
	}
	count, start := int64(len(ps.all)), time.Now()
	limit.Bytes, limit.Rate = (limit.Bytes+count-1)/count, limit.Rate/float64(count)
	return together(ps.all, func(p *producer) (Outcome, error) { return p.run(start, limit) })
}

// Acknowledged returns how many records each partition has acknowledged, over all runs.
func (ps *Producers) Acknowledged() map[int32]int64 {
	counts := map[int32]int64{}
	for _, p := range ps.all {
		for _, partition := range p.partitions {
			counts[partition] += p.acknowledged[partition]
		}
	}
	return counts
}

// BatchSize is the bytes of a batch. With zstd they differ a little from one to the next.
func (ps *Producers) BatchSize() int64 { return int64(ps.all[0].bodies[0].batchSize()) }

// Close closes the connections.
func (ps *Producers) Close() {
	for _, p := range ps.all {
		p.conn.Close()
	}
}

type producer struct {
	link
	identity     identity
	shape        Shape
	bodies       []body
	share        float64 // of an interval, by which its requests follow the first producer's
	turn         int     // counts batches, and picks their partitions and bodies
	sequences    []int32 // by index in partitions
	acknowledged []int64 // by partition
	correlation  uint32
	renewed      time.Time // when the connection's deadline was last moved

	// The requests to send: out, with large bodies left out and spliced in when it is written.
	out     []byte
	splices []splice
	vectors net.Buffers
}

type splice struct {
	at   int
	data []byte
}

func (p *producer) run(start time.Time, limit Limit) (o Outcome, err error) {
	var interval time.Duration
	if limit.Rate > 0 {
		interval = time.Duration(float64(p.shape.Batches*p.shape.Records) / limit.Rate * float64(time.Second))
	}
	due := start.Add(time.Duration(p.share * float64(interval)))
	began := make([]time.Time, p.shape.InFlight)
	var sent, answered int
	room := func() bool { return sent-answered < p.shape.InFlight }
	for {
		now := time.Now()
		more := func() bool { return !limit.reached(max(now.Sub(start), due.Sub(start)), o.Bytes) }
		for ; room() && more() && !due.After(now); sent, due = sent+1, due.Add(interval) {
			o.Bytes += p.queue(now)
			began[sent%len(began)] = due
		}
		if err := p.flush(now); err != nil {
			return o, err
		}
		switch {
		case sent == answered && !more():
			return o, nil
		case sent == answered:
			time.Sleep(time.Until(due))
			continue
		case room() && more():
			if !p.readableBy(due) {
				continue
			}
		}
		for first := true; sent > answered && (first || p.in.Buffered() > 0); first = false {
			records, err := p.acknowledge()
			if err != nil {
				return o, err
			}
			o.Records += records
			if interval > 0 {
				o.Latencies = append(o.Latencies, time.Since(began[answered%len(began)]))
			}
			answered++
		}
	}
}

// readableBy waits for the start of a response. It leaves other errors to the read that follows.
func (p *producer) readableBy(deadline time.Time) bool {
	_ = p.conn.SetReadDeadline(deadline)
	_, err := p.in.Peek(1)
	_ = p.conn.SetReadDeadline(deadline.Add(responseTimeout))
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

// queue adds a request to those to send, and returns the size of its batches.
func (p *producer) queue(now time.Time) (bytes int64) {
	start, spliced, be := len(p.out), 0, binary.BigEndian
	p.correlation++
	out := append(p.out, 0, 0, 0, 0, 0, byte(kmsg.Produce), 0, produceVersion)
	out = append(append(be.AppendUint32(out, p.correlation), 0, byte(len(clientID))), clientID...)
	out = append(out, 0, 0, 0xff, 0xff) // no tagged fields, no transactional id, acks=all
	out = be.AppendUint32(out, uint32(responseTimeout.Milliseconds()/2))
	out = binary.AppendUvarint(append(append(out, 2), p.topic[:]...), uint64(p.shape.Batches+1))
	for range p.shape.Batches {
		i, b := p.turn%len(p.partitions), &p.bodies[p.turn%len(p.bodies)]
		out = binary.AppendUvarint(be.AppendUint32(out, uint32(p.partitions[i])), uint64(b.batchSize()+1))
		out = b.appendHeader(out, p.identity, p.sequences[i], now)
		if len(b.data) < 2048 {
			out = append(out, b.data...)
		} else {
			p.splices, spliced = append(p.splices, splice{len(out), b.data}), spliced+len(b.data)
		}
		out = append(out, 0)
		p.sequences[i] = (p.sequences[i] + b.records) & math.MaxInt32
		p.turn++
		bytes += int64(b.batchSize())
	}
	p.out = append(out, 0, 0)
	be.PutUint32(p.out[start:], uint32(len(p.out)-start-4+spliced))
	return bytes
}

// flush sends the queued requests in one call.
func (p *producer) flush(now time.Time) error {
	if len(p.out) == 0 {
		return nil
	}
	vectors, from := p.vectors[:0], 0
	for _, s := range p.splices {
		vectors, from = append(vectors, p.out[from:s.at], s.data), s.at
	}
	vectors = append(vectors, p.out[from:])
	p.out, p.splices, p.vectors = p.out[:0], p.splices[:0], vectors
	if now.Sub(p.renewed) > time.Second { // since moving a timer for each request shows in the figures
		p.renewed = now
		if err := p.conn.SetDeadline(now.Add(responseTimeout)); err != nil {
			return err
		}
	}
	if len(vectors) == 1 {
		_, err := p.conn.Write(vectors[0])
		return err
	}
	_, err := p.vectors.WriteTo(p.conn) // which uses the slice up
	p.vectors = vectors
	return err
}

// acknowledge reads a response and returns how many records it acknowledges.
func (p *producer) acknowledge() (int64, error) {
	response, err := p.receive()
	if err != nil {
		return 0, err
	}
	// A response without an error has a fixed layout.
	const topicSize, partitionSize, endSize = 1 + 16, 4 + 2 + 3*8 + 3, 1 + 4 + 1
	rest := response[min(topicSize, len(response)):]
	count, size := binary.Uvarint(rest)
	if count != uint64(p.shape.Batches+1) || len(rest) != size+p.shape.Batches*partitionSize+endSize {
		return 0, refusal(response)
	}
	for rest = rest[size:]; len(rest) > endSize; rest = rest[partitionSize:] {
		partition := int(binary.BigEndian.Uint32(rest))
		if binary.BigEndian.Uint16(rest[4:]) != 0 || partition >= len(p.acknowledged) {
			return 0, refusal(response)
		}
		p.acknowledged[partition] += int64(p.shape.Records)
	}
	return int64(p.shape.Batches * p.shape.Records), nil
}

func refusal(response []byte) error {
	resp := kmsg.ProduceResponse{Version: produceVersion}
	if err := resp.ReadFrom(response); err != nil {
		return fmt.Errorf("decode a produce response: %w", err)
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return fmt.Errorf("produce to partition %d: %w", p.Partition, err)
			}
		}
	}
	return fmt.Errorf("a produce response does not match its request: %+v", resp)
}
