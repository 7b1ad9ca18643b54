package group

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/group/offsets"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/protocol/record"
)

// Replay applies a batch from the log.
func (s *State) Replay(batch record.Batch) error {
	if batch.IsControl() {
		marker, ok, err := batch.Marker()
		if ok {
			s.applyMarker(batch.ProducerID(), marker)
		}
		return err
	}
	producerID := int64(offsets.NoProducer)
	if batch.IsTransactional() {
		producerID = batch.ProducerID()
	}
	var failure error
	err := batch.Each(func(r record.Record) bool {
		failure = s.replayRecord(producerID, shard.Record{Key: r.Key, Value: r.Value})
		return failure == nil
	})
	return errors.Join(err, failure)
}

// replayRecord passes a record to the offset store or to a group type, according to the key type in the
// first two bytes of its key.
func (s *State) replayRecord(producerID int64, r shard.Record) error {
	if len(r.Key) < 2 {
		return errors.New("a record has no key")
	}
	keyType := binary.BigEndian.Uint16(r.Key)
	if offsets.Owns(keyType) {
		id, err := s.offsets.Replay(producerID, r)
		if err == nil && r.Value != nil {
			s.Ensure(id)
		}
		return err
	}
	for _, t := range s.types {
		if t.Owns(keyType) {
			return t.Replay(r)
		}
	}
	return fmt.Errorf("record type %d: %w", keyType, shard.ErrNewer)
}

func (s *State) applyMarker(producerID int64, marker record.Marker) {
	touched, committed := s.offsets.ApplyMarker(producerID, marker)
	if s.started {
		s.counters.OffsetCommits.Add(int64(committed))
		for _, id := range touched {
			s.ScheduleExpiryCheck(s.groups[id])
		}
	}
}

// WriteAndReplay writes records of one group in one batch, and then applies them with the same code
// that loading uses. The records may belong to different group types.
func (s *State) WriteAndReplay(id string, records ...shard.Record) error {
	if err := s.Write(id, records...); err != nil {
		return err
	}
	for _, r := range records {
		if err := s.replayRecord(offsets.NoProducer, r); err != nil {
			return err
		}
	}
	return nil
}

// Write queues records of one group for the log, all in one batch.
func (s *State) Write(id string, records ...shard.Record) error {
	err := s.Env.Write(records...)
	if errors.Is(err, kerr.MessageTooLarge) {
		return s.tooLarge(id)
	}
	return err
}

// tooLarge logs and returns the error for a write that does not fit in a batch. The client sees only
// UNKNOWN_SERVER_ERROR, so only this line tells the operator why.
func (s *State) tooLarge(id string) error {
	s.Logger.Warn("a group's write does not fit in one batch; "+
		"raise the lower of max.message.bytes and segment.bytes of __consumer_offsets",
		"group", id, "limit", s.Env.Capacity())
	return kerr.MessageTooLarge
}
