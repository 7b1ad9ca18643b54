package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/coordinator"
)

func addPartitionsToTxn(c *call, req *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	return c.Transactions.AddPartitionsToTxn(c.ctx, req)
}

func addOffsetsToTxn(c *call, req *kmsg.AddOffsetsToTxnRequest) kmsg.Response {
	c.ensureTopic(config.OffsetsTopic) // a producer may get here before any consumer has
	return c.Transactions.AddOffsetsToTxn(c.ctx, req)
}

func endTxn(c *call, req *kmsg.EndTxnRequest) kmsg.Response {
	return c.Transactions.EndTxn(c.ctx, req, c.newProducerID)
}

func describeTransactions(c *call, req *kmsg.DescribeTransactionsRequest) kmsg.Response {
	return c.Transactions.DescribeTransactions(c.ctx, req)
}

func listTransactions(c *call, req *kmsg.ListTransactionsRequest) kmsg.Response {
	return c.Transactions.ListTransactions(c.ctx, req)
}

// txnOffsetCommit serves key 28.
func txnOffsetCommit(c *call, req *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	return c.Coordinator.TxnOffsetCommit(c.ctx, req, func(partition int32) (coordinator.Appender, error) {
		return c.Verifier.OffsetsAppender(c.ctx, req, partition)
	})
}
