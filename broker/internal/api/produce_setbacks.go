package api

import (
	"fmt"
	"math"
	"time"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/protocol/record"
)

const (
	// batchesBehind is how many more an idempotent producer may have in flight behind one batch.
	batchesBehind = 4
	maxSetbacks   = 1024
	// setbackLife ends one whose batch was sent again elsewhere, long before its producer can expire.
	setbackLife = 30 * time.Second
)

// setbacks are the batches of one connection that were refused for a passing reason. If that has
// passed when the batches behind them arrive, those are out of sequence, and are told the same
// reason. OUT_OF_ORDER_SEQUENCE_NUMBER would have librdkafka raise its epoch, and store again all
// that it has written and not yet had acknowledged.
type setbacks map[stream]setback

// A stream is the batches that share a sequence.
type stream struct {
	topic     protocol.TopicID
	producer  int64
	partition int32
	epoch     int16
}

type setback struct {
	sequence int32
	code     int16
	left     int8 // how many gaps it may still excuse
	since    time.Time
}

// A place is where a batch stands in its stream.
type place struct {
	stream
	sequence int32
}

// placeOf reports false unless the records, which may be invalid, are an idempotent producer's.
func placeOf(topic *metadata.Topic, partition int32, records []byte) (place, bool) {
	b := record.Batch(records)
	if topic == nil || len(b) < record.HeaderSize || b.ProducerID() < 0 {
		return place{}, false
	}
	return place{stream{topic.ID, b.ProducerID(), partition, b.ProducerEpoch()}, b.BaseSequence()}, true
}

// holdBack reports whether an earlier batch has to be sent again first.
func (s setbacks) holdBack(at place) bool {
	first, found := s[at.stream]
	distance := (at.sequence - first.sequence) & math.MaxInt32
	return found && distance > 0 && distance < math.MaxInt32/2 && time.Since(first.since) < setbackLife
}

// note remembers a refusal, if its reason can pass.
func (s setbacks) note(at place, code int16) {
	switch code {
	case kerr.NotEnoughReplicas.Code, kerr.NotLeaderForPartition.Code, kerr.KafkaStorageError.Code, kerr.RequestTimedOut.Code:
	default:
		return
	}
	first, found := s[at.stream]
	if !s.holdBack(at) {
		first.sequence = at.sequence
	}
	if !found && len(s) == maxSetbacks {
		for other := range s { // most are stale by now, such as those of leaders that moved
			delete(s, other)
			break
		}
	}
	s[at.stream] = setback{first.sequence, code, batchesBehind, time.Now()}
}

// excuse returns the error to give a batch that is out of sequence.
func (s setbacks) excuse(at place, err error) error {
	if !s.holdBack(at) {
		return err
	}
	first := s[at.stream]
	first.left--
	if first.left > 0 {
		s[at.stream] = first
	} else {
		delete(s, at.stream)
	}
	return fmt.Errorf("%w: an earlier batch was refused, and must be sent again first", kerr.ErrorForCode(first.code))
}
