package api

import "github.com/twmb/franz-go/pkg/kmsg"

// endTxn serves key 26.
func (b *BrokerHandler) endTxn(c *call, req *kmsg.EndTxnRequest) kmsg.Response {
	return b.Transactions.EndTxn(c.ctx, req, b.newProducerID)
}

func authorizeEndTxn(
	c *call, req *kmsg.EndTxnRequest, serve func() *kmsg.EndTxnResponse,
) *kmsg.EndTxnResponse {
	if code := c.transactionRefusal(req.TransactionalID); code != 0 {
		return &kmsg.EndTxnResponse{ErrorCode: code, ProducerID: -1, ProducerEpoch: -1}
	}
	return serve()
}
