package fetcher

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/peer"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/log"
)

const (
	// mendingReplica is Kafka's id for a reader that is no follower, and may read deleted topics here.
	mendingReplica = -2
	committedBytes = 8 << 20
	// committedWait gives a new leader's high watermark the time to reach the last one's.
	committedWait = 3 * time.Second
)

// Committed fetches the batches that mend a damaged log. It asks as a consumer does, because a
// follower's fetch would vouch for all below its offset.
func Committed(dialer peer.Dialer) replica.FetchBatches {
	return func(ctx context.Context, leader *metadata.Broker, id log.ID, offset int64) ([]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout+committedWait+replyMargin)
		defer cancel()
		conn, err := dialer.Dial(ctx, leader.InterBroker)
		if err != nil {
			return nil, err
		}
		link := openLink(ctx, conn, nil, committedWait+replyMargin)
		defer link.close()

		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = id.Partition, offset, committedBytes
		req := kmsg.NewPtrFetchRequest()
		req.Version, req.SessionEpoch, req.ReplicaState.ID = fetchVersion, -1, mendingReplica
		req.MinBytes, req.MaxBytes, req.MaxWaitMillis = 1, committedBytes, int32(committedWait.Milliseconds())
		req.Topics = []kmsg.FetchRequestTopic{{TopicID: id.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
		reply, err := link.fetch(req)
		if err != nil {
			return nil, err
		}
		if len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != 1 {
			return nil, errors.Join(errors.New("the leader did not answer for the partition"), kerr.ErrorForCode(reply.ErrorCode))
		}
		answer := reply.Topics[0].Partitions[0]
		if answer.ErrorCode == kerr.OffsetOutOfRange.Code {
			return nil, nil
		}
		return answer.RecordBatches, kerr.ErrorForCode(answer.ErrorCode)
	}
}
