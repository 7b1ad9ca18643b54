package transaction

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

// A Client is what the version of a transactional write says of its producer.
type Client struct {
	// KnowsAbortable means that it understands TRANSACTION_ABORTABLE.
	KnowsAbortable bool
	// BumpsEpoch means that it speaks version 2 of the transaction protocol, in which each
	// transaction has a new epoch and the leader of a partition adds it to the transaction.
	BumpsEpoch bool
	// Retry is the code that makes it send the write again. It stands in for trouble at the
	// coordinator, whose own codes are fatal to older producers.
	Retry *kerr.Error
}

// ProduceClient describes the sender of a Produce request.
func ProduceClient(version int16) Client {
	return Client{
		KnowsAbortable: version >= 11, BumpsEpoch: version >= 12, Retry: kerr.NotEnoughReplicas,
	}
}

func offsetCommitClient(version int16) Client {
	return Client{
		KnowsAbortable: version >= 4, BumpsEpoch: version >= 5, Retry: kerr.CoordinatorLoadInProgress,
	}
}

// translate puts the result of a verification, which may be nil, in the client's terms.
func (c Client) translate(result error) error {
	const notAdded = "%w: the partition is not in an open transaction of this producer"
	switch {
	case errors.Is(result, errUnverified):
		return fmt.Errorf("%w: %s", c.Retry, result.Error())
	case errors.Is(result, kerr.ProducerFenced):
		return kerr.InvalidProducerEpoch
	case errors.Is(result, kerr.TransactionAbortable) && c.KnowsAbortable:
		return fmt.Errorf(notAdded, kerr.TransactionAbortable)
	case errors.Is(result, kerr.TransactionAbortable):
		return fmt.Errorf(notAdded, kerr.InvalidTxnState)
	}
	return result
}
