package relay

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/coordinator"
)

const inquiryVersion = 5

type (
	inquiry       = kmsg.AddPartitionsToTxnRequestTransaction
	inquiryAnswer = kmsg.AddPartitionsToTxnResponseTransaction
)

// ErrUnconfirmed says that no coordinator gave a verdict in time. The producer should try again.
var ErrUnconfirmed = errors.New("the transaction's coordinator could not confirm the partition")

// A Claim is a producer's word that partitions belong to its open transaction.
type Claim struct {
	TransactionalID string
	Producer        coordinator.Producer
	// Add has the coordinator add the partitions, as the second protocol does. Under the first, the
	// producer has added them itself.
	Add        bool
	Partitions []Partition
	// CoordinatorEpoch is the highest in the producer's markers there. Only a coordinator at least
	// that new is asked: an older one could confirm a transaction that has ended.
	CoordinatorEpoch int32
}

// Confirm checks a claim with its coordinator, and outlasts a change of coordinator for as long as
// ctx allows. For each partition it returns nil, the coordinator's *kerr.Error, or ErrUnconfirmed.
func (r *Relay) Confirm(ctx context.Context, claim Claim) []error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()
	verdicts := make([]error, len(claim.Partitions))
	for pauses := (backoff{}); ; {
		changed := r.options.Metadata.Next()
		codes, err := r.inquire(ctx, claim)
		again := false
		for i, p := range claim.Partitions {
			if verdicts[i] = outcome(codes, p, err); !isVerdict(verdicts[i]) {
				// The cause stays out of the chain: its code would mislead the producer.
				verdicts[i], again = fmt.Errorf("%w: %s", ErrUnconfirmed, verdicts[i].Error()), true
			}
		}
		if !again || !pauses.wait(ctx, changed) {
			break
		}
	}
	for _, verdict := range verdicts {
		if verdict != nil {
			r.refusals.Add(1)
		}
	}
	return verdicts
}

// isVerdict reports whether err is about the transaction, and not about the way to its coordinator.
func isVerdict(err error) bool {
	known, _ := errors.AsType[*kerr.Error](err)
	switch known {
	case kerr.ProducerFenced, kerr.InvalidProducerIDMapping, kerr.TransactionAbortable, kerr.InvalidRequest,
		kerr.UnknownServerError:
		return true
	}
	return err == nil
}

func (r *Relay) inquire(ctx context.Context, claim Claim) (map[Partition]int16, error) {
	topic := r.options.Metadata.Image().Topic(config.TransactionsTopic)
	if topic == nil {
		return nil, kerr.CoordinatorNotAvailable
	}
	state := topic.Partition(coordinator.PartitionFor(claim.TransactionalID, topic.PartitionCount()))
	if state.LeaderEpoch < claim.CoordinatorEpoch {
		return nil, kerr.NotCoordinator
	}
	asked := inquiry{
		TransactionalID: claim.TransactionalID, ProducerID: claim.Producer.ID, ProducerEpoch: claim.Producer.Epoch,
		VerifyOnly: !claim.Add, Topics: byTopic[kmsg.AddPartitionsToTxnRequestTransactionTopic](claim.Partitions),
	}
	var answer inquiryAnswer
	var err error
	if state.Leader == r.options.NodeID {
		answer = r.options.AddPartitions(ctx, inquiryRequest(asked)).Transactions[0]
	} else {
		answer, err = r.inquiries.deliver(ctx, state.Leader, asked, len(claim.Partitions))
	}
	codes := make(map[Partition]int16, len(claim.Partitions))
	for _, topic := range answer.Topics {
		for _, p := range topic.Partitions {
			codes[Partition{topic.Topic, p.Partition}] = p.ErrorCode
		}
	}
	return codes, err
}

func inquiryRequest(inquiries ...inquiry) *kmsg.AddPartitionsToTxnRequest {
	return &kmsg.AddPartitionsToTxnRequest{Version: inquiryVersion, Transactions: inquiries}
}

func exchangeInquiries(send sender, inquiries []inquiry) ([]inquiryAnswer, error) {
	resp, err := send(inquiryRequest(inquiries...))
	if err != nil {
		return nil, err
	}
	answer := resp.(*kmsg.AddPartitionsToTxnResponse)
	return answer.Transactions, kerr.ErrorForCode(answer.ErrorCode)
}
