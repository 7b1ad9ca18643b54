package fetcher

import (
	"context"
	"encoding/json"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/peer"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol"
)

// replicaReadTimeout is long enough for a damaged replica to read a whole segment before it answers.
const replicaReadTimeout = time.Minute

// BatchesFromReplica returns the function that fetches batches from a replica that does not lead, to patch
// a damaged log. It uses a private API, because the other replica may be offline and refuse a Fetch.
func BatchesFromReplica(dialer peer.Dialer) replica.FetchBatches {
	return func(ctx context.Context, from *metadata.Broker, id log.ID, offset int64) ([]byte, error) {
		request, err := json.Marshal(protocol.LendRequest{TopicID: id.TopicID, Partition: id.Partition, Offset: offset})
		if err != nil {
			return nil, err
		}
		dialCtx, endDial := context.WithTimeout(ctx, dialTimeout)
		defer endDial()
		conn, err := dialer.Dial(dialCtx, from.InterBroker)
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		ctx, cancel := context.WithTimeout(ctx, replicaReadTimeout)
		defer cancel()
		return conn.CallKey(ctx, protocol.LendKey, request)
	}
}
