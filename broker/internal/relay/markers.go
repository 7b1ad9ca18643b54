package relay

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator"
)

const (
	markersVersion = 2 // the first to carry the transaction version

	// warnAfter is how long markers may fail before the log says so, and how often it says it again.
	warnAfter = 30 * time.Second
)

type (
	marker       = kmsg.WriteTxnMarkersRequestMarker
	markerAnswer = kmsg.WriteTxnMarkersResponseMarker
)

// A Partition is a partition by its topic's name.
type Partition struct {
	Topic string
	Index int32
}

var errUnanswered = errors.New("the answer leaves the partition out")

// WriteMarkers returns once every partition has replicated its marker or has been deleted, or when
// ctx ends. It never gives up on a partition, whose readers would then wait for ever.
func (r *Relay) WriteMarkers(ctx context.Context, d coordinator.Decision) {
	r.completing.Add(1)
	defer r.completing.Add(-1)
	var remaining []Partition
	for _, topic := range d.Topics {
		for _, index := range topic.Partitions {
			remaining = append(remaining, Partition{topic.Topic, index})
		}
	}
	var pauses backoff
	for warned := time.Now(); ; {
		changed := r.options.Metadata.Next()
		failed, cause := r.attemptMarkers(ctx, d, remaining)
		if len(failed) == 0 || !pauses.wait(ctx, changed) {
			return
		}
		remaining = failed
		r.markerRetries.Add(int64(len(failed)))
		if time.Since(warned) >= warnAfter {
			warned = time.Now()
			r.options.Logger.Warn("a transaction cannot end until its partitions take its markers; still trying",
				"producer_id", d.Producer.ID, "partitions", len(failed),
				"topic", failed[0].Topic, "partition", failed[0].Index, "err", cause)
		}
	}
}

// attemptMarkers tries all leaders at once. It returns the partitions that are left, with those of
// a topic together, and why the first is.
func (r *Relay) attemptMarkers(
	ctx context.Context, d coordinator.Decision, partitions []Partition,
) (failed []Partition, cause error) {
	image := r.options.Metadata.Image()
	byLeader := map[int32][]Partition{}
	for _, p := range partitions {
		if state := image.Topic(p.Topic).Partition(p.Index); state != nil {
			byLeader[state.Leader] = append(byLeader[state.Leader], p)
		}
	}
	var mu sync.Mutex
	var sending sync.WaitGroup
	failures := map[Partition]error{}
	for leader, led := range byLeader {
		sending.Go(func() {
			codes, err := r.sendMarkers(ctx, leader, d, led)
			mu.Lock()
			defer mu.Unlock()
			for _, p := range led {
				failures[p] = outcome(codes, p, err)
			}
		})
	}
	sending.Wait()
	for _, p := range partitions {
		// A partition that has seen a later epoch has seen this transaction end.
		if err := failures[p]; err != nil && !errors.Is(err, kerr.InvalidProducerEpoch) {
			if failed = append(failed, p); cause == nil {
				cause = err
			}
		}
	}
	return failed, cause
}

// outcome is what became of p in a request that ended with err.
func outcome(codes map[Partition]int16, p Partition, err error) error {
	switch code, answered := codes[p]; {
	case err != nil:
		return err
	case !answered:
		return errUnanswered
	default:
		return kerr.ErrorForCode(code)
	}
}

func (r *Relay) sendMarkers(
	ctx context.Context, leader int32, d coordinator.Decision, partitions []Partition,
) (map[Partition]int16, error) {
	m := marker{
		ProducerID: d.Producer.ID, ProducerEpoch: d.Producer.Epoch, Committed: d.Commit,
		CoordinatorEpoch: d.CoordinatorEpoch, TransactionVersion: 1,
		Topics: byTopic[kmsg.WriteTxnMarkersRequestMarkerTopic](partitions),
	}
	if d.BumpsEpoch {
		m.TransactionVersion = 2
	}
	var answer markerAnswer
	var err error
	if leader == r.options.NodeID {
		answer = r.options.WriteMarkers(ctx, markersRequest(m)).Markers[0]
	} else {
		answer, err = r.markers.deliver(ctx, leader, m, len(partitions))
	}
	codes := make(map[Partition]int16, len(partitions))
	for _, topic := range answer.Topics {
		for _, p := range topic.Partitions {
			codes[Partition{topic.Topic, p.Partition}] = p.ErrorCode
		}
	}
	return codes, err
}

func markersRequest(markers ...marker) *kmsg.WriteTxnMarkersRequest {
	return &kmsg.WriteTxnMarkersRequest{Version: markersVersion, Markers: markers}
}

func exchangeMarkers(send sender, markers []marker) ([]markerAnswer, error) {
	resp, err := send(markersRequest(markers...))
	if err != nil {
		return nil, err
	}
	return resp.(*kmsg.WriteTxnMarkersResponse).Markers, nil
}

// byTopic lists partitions as a request does, with one entry for each run of the same topic.
func byTopic[T kmsg.WriteTxnMarkersRequestMarkerTopic | kmsg.AddPartitionsToTxnRequestTransactionTopic](
	partitions []Partition,
) []T {
	var topics []T
	var run coordinator.TransactionTopic
	for i, p := range partitions {
		run.Topic, run.Partitions = p.Topic, append(run.Partitions, p.Index)
		if i+1 == len(partitions) || partitions[i+1].Topic != p.Topic {
			topics, run.Partitions = append(topics, T(run)), nil
		}
	}
	return topics
}
