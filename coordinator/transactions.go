package coordinator

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/coordinator/internal/txn"
)

const (
	// producerMarkerWait is how long a producer's request waits for the markers of its previous
	// transaction to be written. After that it gets CONCURRENT_TRANSACTIONS.
	producerMarkerWait = 3 * time.Second
	// commitTimeout bounds the wait for a state change to be replicated.
	commitTimeout = 5 * time.Second
)

type (
	// A Decision describes the markers that end a transaction, and the partitions that get them.
	Decision = txn.Decision
	// A Producer is a producer id at one of its epochs.
	Producer = txn.Producer
	// A TransactionTopic names some of a topic's partitions.
	TransactionTopic = txn.Topic
	// TransactionCounters count the transactions that this broker has committed and aborted.
	TransactionCounters = txn.Counters
)

// TransactionOptions configure [Transactions]. All are required.
type TransactionOptions struct {
	Config *config.Config
	Logger *slog.Logger
	Topics Topics
	// WriteMarkers returns once every partition has replicated its marker, or when ctx ends.
	WriteMarkers func(ctx context.Context, d Decision)
}

// ProducerIDs returns a producer id that has never been given out.
type ProducerIDs func(ctx context.Context) (int64, error)

// Transactions is the transaction coordinator, like Kafka's TransactionCoordinator. It serves the
// transactional ids of the partitions of __transaction_state that this broker leads. It is safe for
// concurrent use.
type Transactions struct {
	config   *config.Config
	topics   Topics
	counters TransactionCounters
	shards   *shard.Set[*txn.State]
}

// NewTransactions returns a coordinator that leads nothing yet.
func NewTransactions(options TransactionOptions) *Transactions {
	t := &Transactions{config: options.Config, topics: options.Topics}
	t.shards = shard.NewSet(shard.Options[*txn.State]{
		Logger:        options.Logger.With("topic", config.TransactionsTopic),
		Level:         options.Topics.Level,
		CommitTimeout: commitTimeout,
		ReadBytes:     options.Config.Transactions.LoadBufferSize,
		NewMachine: func(env *shard.Env, logger *slog.Logger) *txn.State {
			return txn.New(env, logger, txn.Options{
				Expiration:   options.Config.Transactions.IDExpiration,
				MaxIDs:       options.Config.Transactions.MaxIDsPerPartition,
				WriteMarkers: options.WriteMarkers,
				Counters:     &t.counters,
			})
		},
	})
	return t
}

// Lead starts loading a partition, and then serves its transactional ids. It does not wait.
func (t *Transactions) Lead(partition, leaderEpoch int32, log Log) {
	t.shards.Lead(partition, leaderEpoch, log)
}

// Resign stops serving a partition, and stops writing its markers. It does not wait.
func (t *Transactions) Resign(partition int32) { t.shards.Resign(partition) }

// Close resigns every partition and waits for the coordinator's goroutines.
func (t *Transactions) Close() { t.shards.Close() }

// Counters returns the live counters.
func (t *Transactions) Counters() *TransactionCounters { return &t.counters }

// shardOf returns the shard of a transactional id, or nil if this broker is not its coordinator.
func (t *Transactions) shardOf(id string) *shard.Shard[*txn.State] {
	return shardFor(t.shards, t.topics, config.TransactionsTopic, id)
}

// A txnOperation serves one request on the shard's goroutine. It calls reply exactly once, perhaps
// later.
type txnOperation func(state *txn.State, req txn.Request, reply func(txn.Result))

// run has the shard of the request's transactional id serve op. If op needs a new producer id, run gets
// one from ids and runs op again. That may block, so the shard cannot do it itself. ids may be nil for
// an operation that never needs one.
func (t *Transactions) run(ctx context.Context, req txn.Request, ids ProducerIDs, op txnOperation) txn.Result {
	if req.TransactionalID == "" || !storable(req.TransactionalID) {
		return txn.Refused(kerr.InvalidRequest)
	}
	result, err := shard.Park(ctx, t.shardOf(req.TransactionalID),
		func(state *txn.State, reply func(txn.Result)) { op(state, req, reply) })
	if err != nil {
		return txn.Refused(err)
	}
	if !errors.Is(result.Err, txn.ErrNeedsProducerID) {
		return result
	}
	req.NewProducerID, err = ids(ctx)
	if err != nil {
		// Every client retries after this error.
		return txn.Refused(kerr.CoordinatorLoadInProgress)
	}
	return t.run(ctx, req, ids, op)
}

func newTxnRequest(id string, producerID int64, epoch int16, maxWait time.Duration) txn.Request {
	return txn.Request{
		TransactionalID: id, Producer: Producer{ID: producerID, Epoch: epoch},
		Deadline: time.Now().Add(maxWait), NewProducerID: txn.None,
	}
}

// producerCode returns the error code for err, with fenced in place of PRODUCER_FENCED.
func producerCode(err error, fenced *kerr.Error) int16 {
	if errors.Is(err, kerr.ProducerFenced) {
		return fenced.Code
	}
	return shard.Code(err)
}

// The first version of each API that may return PRODUCER_FENCED (KIP-588).
const (
	initFencedVersion = 4 // InitProducerId
	txnFencedVersion  = 2 // AddPartitionsToTxn, AddOffsetsToTxn and EndTxn
)

// fencedError returns the error with which a request version tells a producer that it is fenced.
// firstVersion is the API's first version that has PRODUCER_FENCED.
func fencedError(version, firstVersion int16) *kerr.Error {
	if version < firstVersion {
		return kerr.InvalidProducerEpoch
	}
	return kerr.ProducerFenced
}

// InitProducerID serves key 22, v0-5, for a request that names a transactional id.
func (t *Transactions) InitProducerID(
	ctx context.Context, req *kmsg.InitProducerIDRequest, ids ProducerIDs,
) *kmsg.InitProducerIDResponse {
	id, timeout := *req.TransactionalID, req.TransactionTimeoutMillis
	result := txn.Refused(kerr.InvalidTransactionTimeout)
	if id == "" || timeout > 0 && int64(timeout) <= t.config.Transactions.MaxTimeout.Milliseconds() {
		result = t.run(ctx, newTxnRequest(id, req.ProducerID, req.ProducerEpoch, producerMarkerWait), ids,
			func(s *txn.State, r txn.Request, reply func(txn.Result)) { s.InitProducerID(r, timeout, reply) })
	}
	return &kmsg.InitProducerIDResponse{
		Version: req.Version, ErrorCode: producerCode(result.Err, fencedError(req.Version, initFencedVersion)),
		ProducerID: result.Producer.ID, ProducerEpoch: result.Producer.Epoch,
	}
}

// EndTxn serves key 26, v0-5. It responds once the PrepareCommit or PrepareAbort record is replicated,
// without waiting for the markers.
func (t *Transactions) EndTxn(
	ctx context.Context, req *kmsg.EndTxnRequest, ids ProducerIDs,
) *kmsg.EndTxnResponse {
	end := (*txn.State).End
	if req.Version >= 5 {
		end = (*txn.State).EndAndBump
	}
	txnReq := newTxnRequest(req.TransactionalID, req.ProducerID, req.ProducerEpoch, producerMarkerWait)
	result := t.run(ctx, txnReq, ids,
		func(s *txn.State, r txn.Request, reply func(txn.Result)) { end(s, r, req.Commit, reply) })
	return &kmsg.EndTxnResponse{
		Version: req.Version, ErrorCode: producerCode(result.Err, fencedError(req.Version, txnFencedVersion)),
		ProducerID: result.Producer.ID, ProducerEpoch: result.Producer.Epoch,
	}
}
