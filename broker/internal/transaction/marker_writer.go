package transaction

import (
	"context"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/ottla-dev/ottla/broker/internal/errcode"
	"github.com/ottla-dev/ottla/broker/internal/metacache"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/coordinator"
	"github.com/ottla-dev/ottla/protocol/record"
)

const (
	// markerWait bounds the wait for the replicas of one request's markers.
	markerWait = 5 * time.Second
	// maxOffsetsMarkers bounds the markers of one request that wait for the group coordinator at once.
	maxOffsetsMarkers = 256
)

// A MarkerWriter appends markers to the partitions that this broker leads. All fields are required.
type MarkerWriter struct {
	Logger   *slog.Logger
	Metadata *metacache.Cache
	Replicas *replica.Manager
	// Groups takes the markers of __consumer_offsets, which commit or drop the offsets staged there.
	Groups *coordinator.Coordinator
}

type markerResult = kmsg.WriteTxnMarkersResponseMarkerTopicPartition

// A markerWrites is a WriteTxnMarkers request in progress.
type markerWrites struct {
	*MarkerWriter
	ctx     context.Context
	awaited []awaitedMarker
	offsets errgroup.Group
}

type awaitedMarker struct {
	partition *replica.Partition
	pending   replica.PendingWrite
	result    *markerResult
}

// WriteTxnMarkers appends every marker first and then waits for the replicas, so that the waits
// overlap.
func (w *MarkerWriter) WriteTxnMarkers(
	ctx context.Context, req *kmsg.WriteTxnMarkersRequest,
) *kmsg.WriteTxnMarkersResponse {
	ctx, cancel := context.WithTimeout(ctx, markerWait)
	defer cancel()
	m := &markerWrites{MarkerWriter: w, ctx: ctx}
	m.offsets.SetLimit(maxOffsetsMarkers)
	resp := &kmsg.WriteTxnMarkersResponse{Version: req.Version}
	for _, marker := range req.Markers {
		answer := kmsg.WriteTxnMarkersResponseMarker{ProducerID: marker.ProducerID}
		for _, named := range marker.Topics {
			topic, results := resolveAddress(w.Metadata.Image(), named.Topic), make([]markerResult,
				len(named.Partitions))
			for i, index := range named.Partitions {
				results[i].Partition = index
				m.append(marker, topic, &results[i])
			}
			answer.Topics = append(answer.Topics,
				kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: named.Topic, Partitions: results})
		}
		resp.Markers = append(resp.Markers, answer)
	}
	for _, write := range m.awaited {
		m.setError(write.result, write.partition.Await(ctx, write.pending))
	}
	_ = m.offsets.Wait() // each has set its own result
	return resp
}

func (m *markerWrites) append(
	marker kmsg.WriteTxnMarkersRequestMarker, topic *metadata.Topic, result *markerResult,
) {
	partition, err := m.Replicas.Partition(topic, result.Partition)
	if err == nil && (marker.ProducerID < 0 || marker.ProducerEpoch < 0) {
		err = kerr.InvalidRequest
	}
	if err == nil {
		// After the timeout the sender tries again elsewhere, and a late marker could end the producer's
		// next transaction.
		err = m.ctx.Err()
	}
	if err != nil {
		m.setError(result, err)
		return
	}
	batch := record.Marker{Commit: marker.Committed, CoordinatorEpoch: marker.CoordinatorEpoch}.
		Batch(marker.ProducerID, marker.ProducerEpoch, time.Now().UnixMilli())
	write := func(batch record.Batch, leaderEpoch int32) (replica.Written, error) {
		return partition.AppendMarker(batch, marker.TransactionVersion >= 2, leaderEpoch, time.Now())
	}
	if topic.Name == config.OffsetsTopic {
		m.offsets.Go(func() error {
			err := m.Groups.WriteOffsetsMarker(m.ctx, result.Partition, batch,
				appender(partition, write, m.Logger))
			m.setError(result, asPartitionError(err))
			return nil
		})
		return
	}
	written, err := write(batch, replica.AnyEpoch)
	m.setError(result, err)
	if err == nil {
		partition.Traffic().CountIn(batch)
		m.awaited = append(m.awaited, awaitedMarker{partition, written.Pending, result})
	}
}

func (m *markerWrites) setError(result *markerResult, err error) {
	if err != nil {
		result.ErrorCode = errcode.Of(err, m.Logger).Code
	}
}

// asPartitionError replaces the group coordinator's retriable errors with NOT_LEADER_OR_FOLLOWER. The
// sender addressed a partition's leader, and expects a leader's errors.
func asPartitionError(err error) error {
	if kerr.IsRetriable(err) {
		return kerr.NotLeaderForPartition
	}
	return err
}
