package group

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/protocol/record"
)

// The schemas are Kafka's. A key starts with its type and a value with its version.
const (
	oldOffsetKeyType = 0
	offsetKeyType    = 1
	groupKeyType     = 2

	// Only this version has an expiry time, and it has neither leader epoch nor topic id.
	expiringOffsetVersion = 1
	offsetVersion         = 4
	groupVersion          = 3
	newestValueVersion    = 4
)

var errNewer = errors.New("written by a newer version of Ottla; run that version")

// Replay applies a batch from the log.
func (s *State) Replay(batch record.Batch) error {
	if batch.IsControl() {
		marker, ok, err := batch.Marker()
		if ok {
			s.applyMarker(batch.ProducerID(), marker.Commit)
		}
		return err
	}
	producerID := int64(noProducer)
	if batch.IsTransactional() {
		producerID = batch.ProducerID()
	}
	var failure error
	err := batch.Each(func(r record.Record) bool {
		failure = s.replayRecord(producerID, r.Key, r.Value)
		return failure == nil
	})
	return errors.Join(err, failure)
}

func (s *State) replayRecord(producerID int64, key, value []byte) error {
	if len(key) < 2 {
		return errors.New("a record has no key")
	}
	switch keyType := binary.BigEndian.Uint16(key); keyType {
	case oldOffsetKeyType, offsetKeyType:
		var k kmsg.OffsetCommitKey
		v, err := decode[kmsg.OffsetCommitValue](&k, key, value)
		if err != nil {
			return fmt.Errorf("offset record: %w", err)
		}
		if at := (offsetKey{k.Group, k.Topic, k.Partition}); producerID == noProducer || v == nil {
			s.applyOffset(at, v)
		} else {
			s.stageOffset(producerID, at, *v)
		}
	case groupKeyType:
		var k kmsg.GroupMetadataKey
		// The value keeps slices of what it is decoded from.
		v, err := decode[kmsg.GroupMetadataValue](&k, key, bytes.Clone(value))
		if err == nil && v != nil {
			err = checkMembers(v.Members)
		}
		if err != nil {
			return fmt.Errorf("group record: %w", err)
		}
		s.applyGroup(k.Group, v)
	case epochKeyType, oldTopicsKeyType, profileKeyType, targetEpochKeyType, targetKeyType,
		holdingKeyType, patternKeyType:
		if err := s.replayConsumerRecord(key, value); err != nil {
			return fmt.Errorf("consumer group record of type %d: %w", keyType, err)
		}
	default:
		return fmt.Errorf("record type %d: %w", keyType, errNewer)
	}
	return nil
}

// checkMembers refuses what no coordinator writes, and what would break a group's indexes.
func checkMembers(members []kmsg.GroupMetadataValueMember) error {
	ids, instances := map[string]bool{"": true}, map[string]bool{}
	for _, m := range members {
		if ids[m.MemberID] || m.InstanceID != nil && instances[*m.InstanceID] {
			return fmt.Errorf("member %q has no id, or shares one", m.MemberID)
		}
		if ids[m.MemberID] = true; m.InstanceID != nil {
			instances[*m.InstanceID] = true
		}
	}
	return nil
}

type decoder interface{ ReadFrom([]byte) error }

// decode reads key into k and returns the value, which is nil for a tombstone.
func decode[V any, P interface {
	*V
	decoder
}](k decoder, key, value []byte) (*V, error) {
	if err := k.ReadFrom(key); err != nil || value == nil {
		return nil, err
	}
	if len(value) >= 2 {
		if version := binary.BigEndian.Uint16(value); version > newestValueVersion {
			return nil, fmt.Errorf("version %d: %w", version, errNewer)
		}
	}
	v := new(V)
	return v, P(v).ReadFrom(value)
}

// applyOffset sets an offset, or removes it if value is nil. Compaction may have removed whatever
// came before, so nothing is assumed to exist.
func (s *State) applyOffset(key offsetKey, value *kmsg.OffsetCommitValue) {
	if value != nil {
		g := s.ensureGroup(key.group)
		at := g.offsets[key.topic][key.partition]
		at.commit(*value, len(at.staged))
		s.setPosition(g, key.topic, key.partition, at)
	} else if g := s.groups[key.group]; g != nil {
		for _, staged := range g.offsets[key.topic][key.partition].staged {
			s.unstage(staged.producerID, key)
		}
		s.setPosition(g, key.topic, key.partition, position{})
	}
}

// applyGroup sets a group's snapshot, or removes it if value is nil.
func (s *State) applyGroup(id string, value *kmsg.GroupMetadataValue) {
	g := s.ensureGroup(id)
	g.stored = value
	if value == nil && len(g.offsets) == 0 && g.consumers.isBlank() {
		delete(s.groups, id)
	}
}

func offsetRecord(id, topic string, partition int32, value *kmsg.OffsetCommitValue) shard.Record {
	key := kmsg.OffsetCommitKey{Version: offsetKeyType, Group: id, Topic: topic, Partition: partition}
	r := shard.Record{Key: key.AppendTo(make([]byte, 0, 10+len(id)+len(topic)))}
	if value != nil {
		r.Value = value.AppendTo(make([]byte, 0, 48+len(value.Metadata)))
	}
	return r
}

func groupRecord(id string, value *kmsg.GroupMetadataValue) shard.Record {
	key := kmsg.GroupMetadataKey{Version: groupKeyType, Group: id}
	r := shard.Record{Key: key.AppendTo(nil)}
	if value != nil {
		r.Value = value.AppendTo(nil)
	}
	return r
}

// writeGroup stores and applies a group's snapshot, or its tombstone if value is nil.
func (s *State) writeGroup(id string, value *kmsg.GroupMetadataValue) error {
	if err := s.write(id, groupRecord(id, value)); err != nil {
		return err
	}
	s.applyGroup(id, value)
	return nil
}

// removeOffsets stores and applies a tombstone for each of a topic's offsets that doomed selects.
// They are written one by one, since there may be more than a batch holds.
func (s *State) removeOffsets(g *group, topic string, doomed func(position) bool) error {
	for _, partition := range sortedKeys(g.offsets[topic]) {
		if doomed(g.offsets[topic][partition]) {
			if err := s.removeOffset(g, topic, partition); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *State) removeOffset(g *group, topic string, partition int32) error {
	if err := s.write(g.id, offsetRecord(g.id, topic, partition, nil)); err != nil {
		return err
	}
	s.applyOffset(offsetKey{g.id, topic, partition}, nil)
	return nil
}

func (s *State) write(id string, records ...shard.Record) error {
	err := s.env.Write(records...)
	if errors.Is(err, kerr.MessageTooLarge) {
		return s.tooLarge(id)
	}
	return err
}

// tooLarge logs the one clue: the client sees only UNKNOWN_SERVER_ERROR.
func (s *State) tooLarge(id string) error {
	s.logger.Warn("a group's write does not fit in one batch; "+
		"raise the lower of max.message.bytes and segment.bytes of __consumer_offsets",
		"group", id, "limit", s.env.Capacity())
	return kerr.MessageTooLarge
}
