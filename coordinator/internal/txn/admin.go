package txn

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Description is a transactional id as DescribeTransactions shows it. Its lists of partitions are
// shared: read only.
type Description = kmsg.DescribeTransactionsResponseTransactionState

// Describe answers for one id.
func (s *State) Describe(id string) Description {
	e := s.entries[id]
	if e == nil {
		return Description{TransactionalID: id, ErrorCode: kerr.TransactionalIDNotFound.Code}
	}
	d := e.summary()
	for _, t := range e.stored.Topics {
		d.Topics = append(d.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic(t))
	}
	return d
}

// List describes every id in order, without its partitions.
func (s *State) List() []Description {
	all := make([]Description, 0, len(s.entries))
	for _, e := range s.entries {
		all = append(all, e.summary())
	}
	slices.SortFunc(all, func(a, b Description) int {
		return strings.Compare(a.TransactionalID, b.TransactionalID)
	})
	return all
}

func (e *entry) summary() Description {
	v := &e.stored
	return Description{
		TransactionalID: e.id, State: v.State.String(), TimeoutMillis: v.TimeoutMillis,
		StartTimestamp: v.StartTimestamp, ProducerID: v.ProducerID, ProducerEpoch: v.ProducerEpoch,
	}
}
