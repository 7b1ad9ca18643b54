package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/controller"
)

// allocationWait bounds the wait for a block of producer ids.
const allocationWait = 3 * time.Second

// initProducerID serves key 22. A producer without a transactional id gets a new producer id each time,
// even when it asks only for a higher epoch (KIP-360).
func (b *BrokerHandler) initProducerID(c *call, req *kmsg.InitProducerIDRequest) kmsg.Response {
	resp := &kmsg.InitProducerIDResponse{ProducerID: -1, ProducerEpoch: -1}
	if (req.ProducerID == -1) != (req.ProducerEpoch == -1) {
		resp.ErrorCode = kerr.InvalidRequest.Code
		return resp
	}
	if req.TransactionalID != nil {
		return b.Transactions.InitProducerID(c.ctx, req, b.newProducerID)
	}
	id, err := b.newProducerID(c.ctx)
	if err != nil {
		resp.ErrorCode = kerr.CoordinatorLoadInProgress.Code // every client retries after this error
		return resp
	}
	resp.ProducerID, resp.ProducerEpoch = id, 0
	return resp
}

func (b *BrokerHandler) newProducerID(ctx context.Context) (int64, error) {
	return b.producerIDs.take(ctx, b.ControllerClient)
}

// producerIDs holds the broker's current block of producer ids. It is a channel with room for one block,
// used as a lock whose wait can time out. The controller commits a block before it is used, and a restart
// abandons the rest of it, so no id is ever given out twice.
type producerIDs chan idBlock

type idBlock struct{ next, end int64 }

func newProducerIDs() producerIDs {
	ids := make(producerIDs, 1)
	ids <- idBlock{}
	return ids
}

// take returns the next id, and asks the controller for a new block when the current one is used up.
func (ids producerIDs) take(ctx context.Context, source *controller.Client) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, allocationWait)
	defer cancel()
	var block idBlock
	select {
	case block = <-ids:
		defer func() { ids <- block }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if block.next == block.end {
		first, count, err := source.AllocateProducerIDs(ctx)
		if err != nil {
			return 0, err
		}
		block = idBlock{next: first, end: first + int64(count)}
	}
	block.next++
	return block.next - 1, nil
}

// authorizeInitProducerID gives an idempotent producer its id if it may write to any topic (KIP-679), or
// has IdempotentWrite on the cluster.
func authorizeInitProducerID(
	c *call, req *kmsg.InitProducerIDRequest, serve func() *kmsg.InitProducerIDResponse,
) *kmsg.InitProducerIDResponse {
	var code int16
	switch {
	case req.TransactionalID != nil:
		code = c.transactionRefusal(*req.TransactionalID)
	case c.Authorizer.AllowsSome(c.image().ACLs(), c.client, acl.Write, kmsg.ACLResourceTypeTopic):
	case !c.may(acl.IdempotentWrite, acl.Cluster()):
		code = kerr.ClusterAuthorizationFailed.Code
	}
	if code != 0 {
		return &kmsg.InitProducerIDResponse{ErrorCode: code, ProducerID: -1, ProducerEpoch: -1}
	}
	return serve()
}
