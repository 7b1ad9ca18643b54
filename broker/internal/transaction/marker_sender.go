package transaction

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/ottla-dev/ottla/broker/internal/metacache"
	"github.com/ottla-dev/ottla/coordinator"
)

const (
	markersVersion = 2 // the first to carry the transaction version

	// warnAfter is how long markers may fail before a warning is logged, and the time between warnings.
	warnAfter = 30 * time.Second
)

type (
	marker       = kmsg.WriteTxnMarkersRequestMarker
	markerAnswer = kmsg.WriteTxnMarkersResponseMarker
)

// A MarkerSender sends the markers of this broker's transaction coordinator to the leaders of their
// partitions. It is safe for concurrent use.
//
// To stop, call Close, then stop the coordinator, and then call Wait.
type MarkerSender struct {
	nodeID   int32
	logger   *slog.Logger
	metadata *metacache.Cache
	local    LocalLeader
	remote   *channel[marker, markerAnswer]
	writing  sync.WaitGroup // counts the writes to this broker's own partitions

	completing, retries atomic.Int64
}

// A LocalLeader writes the markers of the partitions that this broker leads. See [MarkerWriter].
type LocalLeader interface {
	WriteTxnMarkers(context.Context, *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse
}

// NewMarkerSender returns a sender that connects on demand.
func NewMarkerSender(options Options, local LocalLeader) *MarkerSender {
	return &MarkerSender{
		nodeID: options.NodeID, logger: options.Logger, metadata: options.Metadata, local: local,
		remote: newChannel(options.Metadata, options.Dialer, exchangeMarkers),
	}
}

// Close ends the connections to other brokers, and waits for their goroutines.
func (s *MarkerSender) Close() { s.remote.close() }

// Wait returns once no marker is being written to this broker's partitions. Every call of WriteMarkers
// must have returned.
func (s *MarkerSender) Wait() { s.writing.Wait() }

// Completing returns the number of transactions whose markers are being written.
func (s *MarkerSender) Completing() int64 { return s.completing.Load() }

// Retries counts the markers that had to be sent again.
func (s *MarkerSender) Retries() int64 { return s.retries.Load() }

// WriteMarkers returns once every partition has replicated its marker or no longer exists, or when ctx
// ends. It never gives up on a partition, because read_committed consumers would then be stuck there for
// ever.
func (s *MarkerSender) WriteMarkers(ctx context.Context, d coordinator.Decision) {
	s.completing.Add(1)
	defer s.completing.Add(-1)
	done := map[targetID]bool{}
	backoff, started, warnings := newBackoff(), time.Now(), rate.Sometimes{Interval: warnAfter}
	for {
		changed := s.metadata.Next()
		failed, cause := s.attemptMarkers(ctx, d, done)
		if len(failed) == 0 || !pause(ctx, backoff, changed) {
			return
		}
		s.retries.Add(int64(len(failed)))
		if time.Since(started) < warnAfter {
			continue
		}
		warnings.Do(func() {
			message := "a transaction cannot end until its partitions take its markers; still trying"
			if failed[0].topic.Deleted() {
				message += ", also for a deleted topic, until ottla topic purge ends that"
			}
			s.logger.Warn(message, "producer_id", d.Producer.ID, "partitions", len(failed),
				"topic", failed[0].topic.Name, "partition", failed[0].index, "err", cause)
		})
	}
}

// attemptMarkers sends the markers that are not done yet, to all leaders at once. It returns the targets
// that failed, and the error of the first.
func (s *MarkerSender) attemptMarkers(
	ctx context.Context, d coordinator.Decision, done map[targetID]bool,
) (failed []target, cause error) {
	image := s.metadata.Image()
	var targets []target
	for _, topic := range d.Topics {
		for _, index := range topic.Partitions {
			targets = appendTargets(targets, image, Partition{topic.Topic, index}, d.Began)
		}
	}
	targets = slices.DeleteFunc(targets, func(t target) bool { return done[t.id()] })
	addresses, byLeader := make([]Partition, len(targets)), map[int32][]Partition{}
	for i, t := range targets {
		leader := t.topic.Partition(t.index).Leader
		addresses[i] = t.address(image.Level())
		byLeader[leader] = append(byLeader[leader], addresses[i])
	}
	var mu sync.Mutex
	var sending sync.WaitGroup
	failures := map[Partition]error{}
	for leader, led := range byLeader {
		sending.Go(func() {
			codes, err := s.sendMarkers(ctx, leader, d, led)
			mu.Lock()
			defer mu.Unlock()
			for _, p := range led {
				failures[p] = outcome(codes, p, err)
			}
		})
	}
	sending.Wait()
	for i, t := range targets {
		// A partition that has seen a later producer epoch has already seen this transaction end.
		if err := failures[addresses[i]]; err != nil && !errors.Is(err, kerr.InvalidProducerEpoch) {
			failed, cause = append(failed, t), cmp.Or(cause, err)
		} else {
			done[t.id()] = true
		}
	}
	return failed, cause
}

func (s *MarkerSender) sendMarkers(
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
	if leader == s.nodeID {
		answer, err = s.writeLocally(ctx, m)
	} else {
		answer, err = s.remote.deliver(ctx, leader, m, len(partitions))
	}
	codes := make(map[Partition]int16, len(partitions))
	for _, topic := range answer.Topics {
		for _, p := range topic.Partitions {
			codes[Partition{topic.Topic, p.Partition}] = p.ErrorCode
		}
	}
	return codes, err
}

// writeLocally writes markers to this broker's own partitions, with the same timeout as for another broker.
// The write runs on its own goroutine because it cannot be cancelled if the disk hangs, and the marker must
// then go to the partition's next leader.
func (s *MarkerSender) writeLocally(ctx context.Context, m marker) (markerAnswer, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	answer := make(chan markerAnswer, 1)
	s.writing.Go(func() { answer <- s.local.WriteTxnMarkers(ctx, markersRequest(m)).Markers[0] })
	select {
	case a := <-answer:
		return a, nil
	case <-ctx.Done():
		return markerAnswer{}, ctx.Err()
	}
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
