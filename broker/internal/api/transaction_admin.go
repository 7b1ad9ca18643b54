package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
)

// describeTransactions serves key 65.
func (b *BrokerHandler) describeTransactions(
	c *call, req *kmsg.DescribeTransactionsRequest,
) kmsg.Response {
	return b.Transactions.DescribeTransactions(c.ctx, req)
}

func authorizeDescribeTransactions(
	c *call, req *kmsg.DescribeTransactionsRequest, serve func() *kmsg.DescribeTransactionsResponse,
) *kmsg.DescribeTransactionsResponse {
	refused := removeRefused(&req.TransactionalIDs, func(id string) *kmsg.DescribeTransactionsResponseTransactionState {
		if c.may(acl.Describe, acl.TransactionalID(id)) {
			return nil
		}
		return &kmsg.DescribeTransactionsResponseTransactionState{
			TransactionalID: id, ErrorCode: kerr.TransactionalIDAuthorizationFailed.Code,
		}
	})
	resp := serve()
	for i, state := range resp.TransactionStates {
		resp.TransactionStates[i].Topics = slices.DeleteFunc(state.Topics,
			func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool {
				return !c.mayWithoutAudit(acl.Describe, acl.Topic(t.Topic))
			})
	}
	resp.TransactionStates = append(resp.TransactionStates, refused...)
	return resp
}

// listTransactions serves key 66.
func (b *BrokerHandler) listTransactions(c *call, req *kmsg.ListTransactionsRequest) kmsg.Response {
	return b.Transactions.ListTransactions(c.ctx, req)
}

func authorizeListTransactions(
	c *call, _ *kmsg.ListTransactionsRequest, serve func() *kmsg.ListTransactionsResponse,
) *kmsg.ListTransactionsResponse {
	resp := serve()
	resp.TransactionStates = slices.DeleteFunc(resp.TransactionStates,
		func(s kmsg.ListTransactionsResponseTransactionState) bool {
			return !c.mayWithoutAudit(acl.Describe, acl.TransactionalID(s.TransactionalID))
		})
	return resp
}
