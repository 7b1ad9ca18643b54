package transaction

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/metacache"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/coordinator"
	"github.com/ottla-dev/ottla/log"
)

const (
	addPartitionsVersion = 5

	// MaxVerifyWait is the longest that a write should wait for its transaction's coordinator.
	MaxVerifyWait = 5 * time.Second
)

type (
	verification       = kmsg.AddPartitionsToTxnRequestTransaction
	verificationAnswer = kmsg.AddPartitionsToTxnResponseTransaction
)

// errUnverified says that no coordinator answered in time. The producer should try again.
var errUnverified = errors.New("the transaction's coordinator could not confirm the partition")

// A Verifier checks with the transaction coordinator that a partition is in a producer's open
// transaction, before the producer's first write there (KIP-890). Without that, a late write could
// open a transaction that no marker ever ends. It is safe for concurrent use.
type Verifier struct {
	nodeID   int32
	logger   *slog.Logger
	metadata *metacache.Cache
	replicas *replica.Manager
	local    LocalCoordinator
	// remote has its own connections. A verification may have to wait for markers, so markers must never
	// queue behind one.
	remote *channel[verification, verificationAnswer]

	failures atomic.Int64
}

// A LocalCoordinator is this broker's transaction coordinator.
type LocalCoordinator interface {
	AddPartitionsToTxn(context.Context, *kmsg.AddPartitionsToTxnRequest) *kmsg.AddPartitionsToTxnResponse
}

// NewVerifier returns a verifier that connects on demand.
func NewVerifier(options Options, replicas *replica.Manager, local LocalCoordinator) *Verifier {
	return &Verifier{
		nodeID: options.NodeID, logger: options.Logger, metadata: options.Metadata,
		replicas: replicas, local: local,
		remote: newChannel(options.Metadata, options.Dialer, exchangeVerifications),
	}
}

// Close fails every verification, now and later, and waits for the verifier's goroutines.
func (v *Verifier) Close() { v.remote.close() }

// Failures counts the partitions that a coordinator did not verify.
func (v *Verifier) Failures() int64 { return v.failures.Load() }

// MustVerify reports whether a write with the given verification guard needs [Verifier.Verify].
func (v *Verifier) MustVerify(guard log.VerificationGuard, client Client) bool {
	return guard.Needed() && (client.BumpsEpoch || v.metadata.Config().Transactions.VerifyPartitions)
}

// A Write is a producer's first write to some partitions in its open transaction.
type Write struct {
	TransactionalID string
	Producer        coordinator.Producer
	Client          Client
	Partitions      []Partition
	// CoordinatorEpoch is the highest coordinator epoch in the producer's markers in those partitions. A
	// coordinator with a lower epoch is not asked, because it could verify a transaction that has ended.
	CoordinatorEpoch int32
}

// Verify asks the coordinator about a write. If the coordinator cannot be reached or has moved, it retries
// until ctx ends. For each partition it returns nil, or the error for the producer.
func (v *Verifier) Verify(ctx context.Context, write Write) []error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(v.remote.ctx, cancel)()
	results := make([]error, len(write.Partitions))
	backoff := newBackoff()
	for {
		changed := v.metadata.Next()
		codes, err := v.ask(ctx, write)
		again := false
		for i, p := range write.Partitions {
			results[i] = outcome(codes, p, err)
			if !isFinal(results[i]) {
				// The cause is included as text and not wrapped, because its error code would mislead the
				// producer.
				results[i], again = fmt.Errorf("%w: %s", errUnverified, results[i].Error()), true
			}
		}
		if !again || !pause(ctx, backoff, changed) {
			break
		}
	}
	for i, result := range results {
		if result != nil {
			v.failures.Add(1)
			results[i] = write.Client.translate(result)
		}
	}
	return results
}

// isFinal reports whether err is the coordinator's answer about the transaction. Any other error means that
// the coordinator could not answer, and is retried.
func isFinal(err error) bool {
	known, _ := errors.AsType[*kerr.Error](err)
	switch known {
	case kerr.ProducerFenced, kerr.InvalidProducerIDMapping, kerr.TransactionAbortable, kerr.InvalidRequest,
		kerr.UnknownServerError:
		return true
	}
	return err == nil
}

func (v *Verifier) ask(ctx context.Context, write Write) (map[Partition]int16, error) {
	topic := v.metadata.Image().Topic(config.TransactionsTopic)
	if topic == nil {
		return nil, kerr.CoordinatorNotAvailable
	}
	state := topic.Partition(coordinator.PartitionFor(write.TransactionalID, topic.PartitionCount()))
	if state.LeaderEpoch < write.CoordinatorEpoch {
		return nil, kerr.NotCoordinator
	}
	asked := verification{
		TransactionalID: write.TransactionalID, ProducerID: write.Producer.ID, ProducerEpoch: write.Producer.Epoch,
		VerifyOnly: !write.Client.BumpsEpoch, Topics: byTopic[kmsg.AddPartitionsToTxnRequestTransactionTopic](write.Partitions),
	}
	var answer verificationAnswer
	var err error
	if state.Leader == v.nodeID {
		answer = v.local.AddPartitionsToTxn(ctx, addPartitionsRequest(asked)).Transactions[0]
	} else {
		answer, err = v.remote.deliver(ctx, state.Leader, asked, len(write.Partitions))
	}
	codes := make(map[Partition]int16, len(write.Partitions))
	for _, topic := range answer.Topics {
		for _, p := range topic.Partitions {
			codes[Partition{topic.Topic, p.Partition}] = p.ErrorCode
		}
	}
	return codes, err
}

func addPartitionsRequest(verifications ...verification) *kmsg.AddPartitionsToTxnRequest {
	return &kmsg.AddPartitionsToTxnRequest{Version: addPartitionsVersion, Transactions: verifications}
}

func exchangeVerifications(send sender, verifications []verification) ([]verificationAnswer, error) {
	resp, err := send(addPartitionsRequest(verifications...))
	if err != nil {
		return nil, err
	}
	answer := resp.(*kmsg.AddPartitionsToTxnResponse)
	return answer.Transactions, kerr.ErrorForCode(answer.ErrorCode)
}
