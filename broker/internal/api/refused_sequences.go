package api

import (
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/protocol"
	"github.com/ottla-dev/ottla/protocol/record"
)

const (
	// maxBatchesAfterRefusal is how many batches can be in flight behind a refused one. An idempotent
	// producer has at most five in flight for a partition.
	maxBatchesAfterRefusal = 4
	// maxRefusedSequences bounds the entries of one connection.
	maxRefusedSequences = 1024
	// refusedSequenceLifetime ends an entry whose batch was retried on another connection. It is much
	// shorter than the time after which a partition forgets a producer.
	refusedSequenceLifetime = 30 * time.Second
)

// refusedSequences remembers the idempotent batches of one connection that were refused for a transient
// reason, such as NOT_ENOUGH_REPLICAS.
//
// The producer may already have sent later batches. If the reason is gone when they arrive, the log finds
// a gap in their sequence numbers. OUT_OF_ORDER_SEQUENCE_NUMBER would make librdkafka bump its producer
// epoch and send all unacknowledged batches again, which duplicates those that were stored. So these
// batches get the same retriable error as the first one, and the producer retries them all in order.
//
// An entry is removed when a batch with its key is appended. Only the reader goroutine uses the map.
type refusedSequences map[sequenceKey]refusedSequence

// A sequenceKey identifies the batches that share one series of sequence numbers.
type sequenceKey struct {
	topic     protocol.TopicID
	producer  int64
	partition int32
	epoch     int16
}

// A refusedSequence is the earliest batch of a sequenceKey that the producer still has to retry.
type refusedSequence struct {
	sequence  int32
	code      int16 // of the latest refusal
	gapsLeft  int8  // how many more out-of-order batches get code
	refusedAt time.Time
}

// A batchSequence is a batch's base sequence, with the series that it belongs to.
type batchSequence struct {
	sequenceKey
	sequence int32
}

// sequenceOf reads the sequence from records, which need not be valid. It reports false unless they are
// from an idempotent producer.
func sequenceOf(topic *metadata.Topic, partition int32, records []byte) (batchSequence, bool) {
	b := record.Batch(records)
	if topic == nil || len(b) < record.HeaderSize || b.ProducerID() < 0 {
		return batchSequence{}, false
	}
	return batchSequence{sequenceKey{topic.ID, b.ProducerID(), partition, b.ProducerEpoch()}, b.BaseSequence()}, true
}

// followsRefusal reports whether the batch comes after a refused one that has to be retried first.
// Sequences wrap around, so "after" means less than half of their range ahead.
func (s refusedSequences) followsRefusal(batch batchSequence) bool {
	refused, found := s[batch.sequenceKey]
	distance := (batch.sequence - refused.sequence) & math.MaxInt32
	return found && distance > 0 && distance < math.MaxInt32/2 &&
		time.Since(refused.refusedAt) < refusedSequenceLifetime
}

// remember records that the batch was refused with code, if that code is transient.
func (s refusedSequences) remember(batch batchSequence, code int16) {
	switch code {
	case kerr.NotEnoughReplicas.Code, kerr.NotLeaderForPartition.Code, kerr.KafkaStorageError.Code, kerr.RequestTimedOut.Code:
	default:
		return
	}
	refused, found := s[batch.sequenceKey]
	if !s.followsRefusal(batch) {
		refused.sequence = batch.sequence
	}
	if !found && len(s) == maxRefusedSequences {
		for other := range s { // evict any one: most are obsolete, as after a change of leader
			delete(s, other)
			break
		}
	}
	s[batch.sequenceKey] = refusedSequence{
		sequence: refused.sequence, code: code, gapsLeft: maxBatchesAfterRefusal, refusedAt: time.Now(),
	}
}

// errorForGap returns the error for a batch that the log has refused as out of order with err. That is
// the earlier refusal's error if the batch follows one, and err otherwise.
func (s refusedSequences) errorForGap(batch batchSequence, err error) error {
	if !s.followsRefusal(batch) {
		return err
	}
	refused := s[batch.sequenceKey]
	refused.gapsLeft--
	if refused.gapsLeft > 0 {
		s[batch.sequenceKey] = refused
	} else {
		delete(s, batch.sequenceKey)
	}
	return fmt.Errorf("%w: an earlier batch was refused, and must be sent again first", kerr.ErrorForCode(refused.code))
}
