// Package load produces and fetches at next to no cost of its own, so that a broker that shares its
// cores sets the pace. A real client fills two cores before a broker does.
//
// It never retries: any error of a broker ends the run.
package load

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	responseTimeout = 2 * time.Minute // for one response
	largestFrame    = 128 << 20
	clientID        = "load"
)

// A Limit ends a run at whichever of its bounds comes first. Zero is no bound.
type Limit struct {
	Duration time.Duration
	Bytes    int64 // of batches
	// Rate is the records a second that all producers together offer. At zero they go flat out.
	Rate float64
}

func (l Limit) reached(elapsed time.Duration, bytes int64) bool {
	return l.Duration > 0 && elapsed >= l.Duration || l.Bytes > 0 && bytes >= l.Bytes
}

// An Outcome is what a run had acknowledged, or read.
type Outcome struct {
	Records, Bytes int64
	// Latencies has one entry for each request of a run with a rate, in ascending order. Each
	// counts from when the request was due, however late it was sent.
	Latencies []time.Duration
}

// together runs the parts at once and adds their outcomes up.
func together[T *producer | *reader](parts []T, run func(T) (Outcome, error)) (Outcome, error) {
	outcomes, errs := make([]Outcome, len(parts)), make([]error, len(parts))
	var group sync.WaitGroup
	for i, part := range parts {
		group.Go(func() { outcomes[i], errs[i] = run(part) })
	}
	group.Wait()
	return Sum(outcomes...), errors.Join(errs...)
}

// Sum adds outcomes up.
func Sum(outcomes ...Outcome) (total Outcome) {
	for _, o := range outcomes {
		total.Records += o.Records
		total.Bytes += o.Bytes
		total.Latencies = append(total.Latencies, o.Latencies...)
	}
	slices.Sort(total.Latencies)
	return total
}

// A leader is a broker with the partitions of a topic that it leads.
type leader struct {
	address    string
	topic      [16]byte
	partitions []int32
}

func findLeaders(ctx context.Context, client kmsg.Requestor, topic string) ([]leader, error) {
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	resp, err := req.RequestWith(ctx, client)
	if err == nil {
		err = kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	}
	if err != nil {
		return nil, fmt.Errorf("describe %s: %w", topic, err)
	}
	led := map[int32][]int32{}
	for _, p := range resp.Topics[0].Partitions {
		led[p.Leader] = append(led[p.Leader], p.Partition)
	}
	var leaders []leader
	for _, id := range slices.Sorted(maps.Keys(led)) {
		i := slices.IndexFunc(resp.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == id })
		if i < 0 {
			return nil, fmt.Errorf("partition %d of %s has no leader", led[id][0], topic)
		}
		slices.Sort(led[id])
		address := net.JoinHostPort(resp.Brokers[i].Host, strconv.Itoa(int(resp.Brokers[i].Port)))
		leaders = append(leaders, leader{address, resp.Topics[0].TopicID, led[id]})
	}
	return leaders, nil
}

// A link is a connection to a leader.
type link struct {
	leader
	conn  net.Conn
	in    *bufio.Reader
	frame []byte
}

func (l leader) dial(ctx context.Context) (link, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", l.address)
	return link{leader: l, conn: conn, in: bufio.NewReaderSize(conn, 16<<10)}, err
}

// receive returns the body of the next response, which lasts until the next call.
func (l *link) receive() ([]byte, error) {
	const header = 4 + 4 + 1 // size, correlation id, no tagged fields
	start, err := l.in.Peek(header)
	if err != nil {
		return nil, err
	}
	size := 4 + int(binary.BigEndian.Uint32(start))
	if size < header || size > largestFrame {
		return nil, fmt.Errorf("a response claims to have %d bytes", size)
	}
	l.frame = slices.Grow(l.frame[:0], size)[:size]
	_, err = io.ReadFull(l.in, l.frame)
	return l.frame[header:], err
}
