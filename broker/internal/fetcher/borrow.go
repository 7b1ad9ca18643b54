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

// lendWait lets a damaged replica read a whole segment before it answers.
const lendWait = time.Minute

// Borrow fetches the batches that mend a damaged log from a replica that does not lead.
func Borrow(dialer peer.Dialer) replica.FetchBatches {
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
		ctx, cancel := context.WithTimeout(ctx, lendWait)
		defer cancel()
		return conn.CallKey(ctx, protocol.LendKey, request)
	}
}
