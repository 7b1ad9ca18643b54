package txn

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Description is a transactional id as DescribeTransactions shows it. Its lists of partitions are
// shared with the state, and must not be changed.
type Description = kmsg.DescribeTransactionsResponseTransactionState

// Describe describes one transactional id, with its partitions.
func (s *State) Describe(id string) Description {
	e := s.entries[id]
	if e == nil {
		return Description{TransactionalID: id, ErrorCode: kerr.TransactionalIDNotFound.Code}
	}
	d := e.summary()
	for _, t := range e.metadata.Topics {
		d.Topics = append(d.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic(t))
	}
	return d
}

// List describes every transactional id without its partitions, sorted by id.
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
	v := &e.metadata
	return Description{
		TransactionalID: e.id, State: v.State.String(), TimeoutMillis: v.TimeoutMillis,
		StartTimestamp: v.StartTimestamp, ProducerID: v.ProducerID, ProducerEpoch: v.ProducerEpoch,
	}
}
