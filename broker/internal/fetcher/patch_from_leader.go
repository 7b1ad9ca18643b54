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
	// debugReplicaID is Kafka's replica id for a reader that is neither a follower nor a consumer. Ottla
	// lets such a reader see deleted topics too.
	debugReplicaID = -2
	patchMaxBytes  = 8 << 20
	// patchMaxWait gives a new leader's high watermark time to reach that of the last leader.
	patchMaxWait = 3 * time.Second
)

// BatchesFromLeader returns the function that fetches committed batches from a leader, to patch a damaged
// log. It does not fetch as a follower, because the leader would conclude that this replica has every
// record below the fetch offset.
func BatchesFromLeader(dialer peer.Dialer) replica.FetchBatches {
	return func(ctx context.Context, leader *metadata.Broker, id log.ID, offset int64) ([]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout+patchMaxWait+replyMargin)
		defer cancel()
		conn, err := dialer.Dial(ctx, leader.InterBroker)
		if err != nil {
			return nil, err
		}
		link := newLeaderConn(ctx, conn, nil, patchMaxWait+replyMargin)
		defer link.close()

		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = id.Partition, offset, patchMaxBytes
		req := kmsg.NewPtrFetchRequest()
		req.Version, req.SessionEpoch, req.ReplicaState.ID = fetchVersion, -1, debugReplicaID
		req.MinBytes, req.MaxBytes, req.MaxWaitMillis = 1, patchMaxBytes, int32(patchMaxWait.Milliseconds())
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
