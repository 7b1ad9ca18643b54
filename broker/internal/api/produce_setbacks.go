package api

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/log"
)

const (
	// batchesBehind is how many more an idempotent producer may have in flight behind one batch.
	batchesBehind = 4
	maxSetbacks   = 1024
)

// setbacks are the partitions whose last batch from a connection was refused for a passing reason.
// If that has passed when the batches behind it arrive, they are out of sequence, and are told the
// same reason. OUT_OF_ORDER_SEQUENCE_NUMBER would have librdkafka raise its epoch, and store again
// all that it has written and not yet had acknowledged.
type setbacks map[setbackKey]setback

type setbackKey struct {
	topic     [16]byte
	partition int32
}

type setback struct {
	reason *kerr.Error
	left   int
}

// explain notes a refusal, and returns the error to tell the client. The topic may be nil.
func (s *setbacks) explain(topic *metadata.Topic, partition int32, err error) error {
	if topic == nil {
		return err
	}
	key := setbackKey{topic.ID, partition}
	last, found := (*s)[key]
	switch reason := passingReason(err); {
	case reason != nil && (found || len(*s) < maxSetbacks):
		if *s == nil {
			*s = setbacks{}
		}
		(*s)[key] = setback{reason, batchesBehind}
	case last.left > 0 && errors.Is(err, log.ErrSequence):
		(*s)[key] = setback{last.reason, last.left - 1}
		return fmt.Errorf("%w: the batch before this one was refused, and must be sent again first", last.reason)
	}
	return err
}

// overcome notes that a batch was stored.
func (s setbacks) overcome(topic *metadata.Topic, partition int32) {
	if len(s) > 0 {
		delete(s, setbackKey{topic.ID, partition})
	}
}

func passingReason(err error) *kerr.Error {
	switch {
	case errors.Is(err, kerr.NotEnoughReplicas):
		return kerr.NotEnoughReplicas
	case errors.Is(err, kerr.NotLeaderForPartition), errors.Is(err, log.ErrClosed):
		return kerr.NotLeaderForPartition
	case errors.Is(err, kerr.KafkaStorageError), errors.Is(err, log.ErrOffline), errors.Is(err, log.ErrExhausted):
		return kerr.KafkaStorageError
	}
	return nil
}
