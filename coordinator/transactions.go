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
	// markerPatience is how long a producer's request waits for the markers of its last transaction.
	markerPatience = 3 * time.Second
	// commitTimeout bounds the wait for a state change to be replicated.
	commitTimeout = 5 * time.Second
)

type (
	// A Decision is what the markers of a transaction say, and where they go.
	Decision = txn.Decision
	// A Producer is a producer id at one of its epochs.
	Producer = txn.Producer
	// A TransactionTopic names some of a topic's partitions.
	TransactionTopic = txn.Topic
	// TransactionCounters count the decisions of this broker.
	TransactionCounters = txn.Counters
)

// TransactionOptions are all required.
type TransactionOptions struct {
	Config *config.Config
	Logger *slog.Logger
	Topics Topics
	// WriteMarkers returns once every partition has replicated its marker, or when ctx ends.
	WriteMarkers func(ctx context.Context, d Decision)
}

// ProducerIDs returns a producer id that has never been given out.
type ProducerIDs func(ctx context.Context) (int64, error)

// Transactions serves the transaction APIs from the partitions of __transaction_state that this
// broker leads. It is safe for concurrent use.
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

// shardOf returns nil if this broker is not the id's coordinator.
func (t *Transactions) shardOf(id string) *shard.Shard[*txn.State] {
	return shardFor(t.shards, t.topics, config.TransactionsTopic, id)
}

// A step is one request to the state of a transactional id.
type step func(state *txn.State, req txn.Request, reply func(txn.Result))

// run serves a request, and fetches a producer id if it turns out to need one.
func (t *Transactions) run(ctx context.Context, req txn.Request, ids ProducerIDs, op step) txn.Result {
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
	req.SpareID, err = ids(ctx)
	if err != nil {
		return txn.Refused(kerr.CoordinatorLoadInProgress) // which every client retries
	}
	return t.run(ctx, req, ids, op)
}

func request(id string, producerID int64, epoch int16, patience time.Duration) txn.Request {
	return txn.Request{
		TransactionalID: id, Producer: Producer{ID: producerID, Epoch: epoch},
		Deadline: time.Now().Add(patience), SpareID: txn.None,
	}
}

// producerCode is the code of err, in the terms of a version that may predate PRODUCER_FENCED.
func producerCode(err error, knowsFenced bool) int16 {
	if !knowsFenced && errors.Is(err, kerr.ProducerFenced) {
		return kerr.InvalidProducerEpoch.Code
	}
	return shard.Code(err)
}

// InitProducerID serves key 22, v0-5, for a request that names a transactional id.
func (t *Transactions) InitProducerID(
	ctx context.Context, req *kmsg.InitProducerIDRequest, ids ProducerIDs,
) *kmsg.InitProducerIDResponse {
	id, timeout := *req.TransactionalID, req.TransactionTimeoutMillis
	result := txn.Refused(kerr.InvalidTransactionTimeout)
	if id == "" || timeout > 0 && int64(timeout) <= t.config.Transactions.MaxTimeout.Milliseconds() {
		result = t.run(ctx, request(id, req.ProducerID, req.ProducerEpoch, markerPatience), ids,
			func(s *txn.State, r txn.Request, reply func(txn.Result)) { s.Init(r, timeout, reply) })
	}
	return &kmsg.InitProducerIDResponse{
		Version: req.Version, ErrorCode: producerCode(result.Err, req.Version >= 4),
		ProducerID: result.Producer.ID, ProducerEpoch: result.Producer.Epoch,
	}
}

// EndTxn serves key 26, v0-5. It answers once the decision is replicated, before the markers are.
func (t *Transactions) EndTxn(
	ctx context.Context, req *kmsg.EndTxnRequest, ids ProducerIDs,
) *kmsg.EndTxnResponse {
	end := (*txn.State).End
	if req.Version >= 5 {
		end = (*txn.State).EndAndBump
	}
	result := t.run(ctx, request(req.TransactionalID, req.ProducerID, req.ProducerEpoch,
		markerPatience), ids,
		func(s *txn.State, r txn.Request, reply func(txn.Result)) { end(s, r, req.Commit, reply) })
	return &kmsg.EndTxnResponse{
		Version: req.Version, ErrorCode: producerCode(result.Err, req.Version >= 2),
		ProducerID: result.Producer.ID, ProducerEpoch: result.Producer.Epoch,
	}
}
