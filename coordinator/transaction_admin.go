package coordinator

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/coordinator/internal/txn"
)

// DescribeTransactions serves key 65, v0.
func (t *Transactions) DescribeTransactions(
	ctx context.Context, req *kmsg.DescribeTransactionsRequest,
) *kmsg.DescribeTransactionsResponse {
	ids := distinct(req.TransactionalIDs, func(id string) string { return id })
	states := serveByShard(ctx, t.shardOf, ids,
		func(s *txn.State, i int) txn.Description { return s.Describe(ids[i]) },
		func(i int, code int16) txn.Description {
			return txn.Description{TransactionalID: ids[i], ErrorCode: code}
		})
	if i := slices.Index(ids, ""); i >= 0 {
		states[i].ErrorCode = kerr.InvalidRequest.Code
	}
	return &kmsg.DescribeTransactionsResponse{Version: req.Version, TransactionStates: states}
}

// ListTransactions serves key 66, v0-2. It lists the transactional ids that this broker coordinates.
// While a partition is still loading it returns an error, because the list would be incomplete.
func (t *Transactions) ListTransactions(
	ctx context.Context, req *kmsg.ListTransactionsRequest,
) *kmsg.ListTransactionsResponse {
	wanted, err := transactionFilter(req, time.Now())
	if err != nil {
		return &kmsg.ListTransactionsResponse{
			Version: req.Version, ErrorCode: kerr.InvalidRegularExpression.Code,
		}
	}
	resp := &kmsg.ListTransactionsResponse{Version: req.Version}
	for _, name := range distinct(req.StateFilters, func(name string) string { return name }) {
		if !slices.Contains(kmsg.TransactionStateStrings(), name) {
			resp.UnknownStateFilters = append(resp.UnknownStateFilters, name)
		}
	}
	for _, s := range t.shards.All() {
		listed, err := shard.Do(ctx, s, (*txn.State).List)
		if code := shard.Code(err); code != 0 && code != kerr.NotCoordinator.Code {
			return &kmsg.ListTransactionsResponse{Version: req.Version, ErrorCode: code}
		}
		for _, d := range listed {
			if wanted(d) {
				resp.TransactionStates = append(resp.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
					TransactionalID: d.TransactionalID, ProducerID: d.ProducerID, TransactionState: d.State,
				})
			}
		}
	}
	return resp
}

// transactionFilter returns a function that reports whether a transaction passes all of the request's
// filters.
func transactionFilter(
	req *kmsg.ListTransactionsRequest, now time.Time,
) (func(txn.Description) bool, error) {
	matches := func(string) bool { return true }
	if text := req.TransactionalIDPattern; text != nil && *text != "" {
		var err error
		matches, err = compileWhole(*text)
		if err != nil {
			return nil, err
		}
	}
	hasState, hasProducer := anyOf(req.StateFilters), anyOf(req.ProducerIDFilters)
	return func(d txn.Description) bool {
		return hasState(d.State) && hasProducer(d.ProducerID) &&
			(req.DurationFilterMillis < 0 || now.UnixMilli()-d.StartTimestamp > req.DurationFilterMillis) &&
			matches(d.TransactionalID)
	}, nil
}

// anyOf returns a function that matches any of values. If values is empty, it matches everything.
func anyOf[T comparable](values []T) func(T) bool {
	set := make(map[T]bool, len(values))
	for _, v := range values {
		set[v] = true
	}
	return func(v T) bool { return len(set) == 0 || set[v] }
}
