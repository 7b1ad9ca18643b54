package transaction

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

// A Client describes what a producer understands, as inferred from the version of its request.
type Client struct {
	// KnowsAbortable means that it understands TRANSACTION_ABORTABLE.
	KnowsAbortable bool
	// BumpsEpoch means that it speaks version 2 of the transaction protocol, in which each
	// transaction has a new epoch and the leader of a partition adds it to the transaction.
	BumpsEpoch bool
	// Retry is the code that makes it send the write again. It replaces the coordinator's own retriable
	// codes, which older producers treat as fatal.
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

// translate converts the result of a verification, which may be nil, to an error that the client
// understands.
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
