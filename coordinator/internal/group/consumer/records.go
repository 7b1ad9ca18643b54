package consumer

import (
	"encoding/binary"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/group"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// The key types of a consumer group's records, as in Kafka. A key has the type and the group id, and
// for some types a member id or a regular expression.
const (
	epochKeyType       = 3
	oldTopicsKeyType   = 4 // written by Kafka 4.0 and ignored here; the input hash replaces it
	metadataKeyType    = 5
	targetEpochKeyType = 6
	targetKeyType      = 7
	assignmentKeyType  = 8
	regexKeyType       = 16
)

func keyHasName(keyType uint16) bool {
	return keyType != epochKeyType && keyType != oldTopicsKeyType && keyType != targetEpochKeyType
}

func (c *Group) record(keyType uint16, name string, value []byte) shard.Record {
	key := kbin.AppendString(kbin.AppendUint16(nil, keyType), c.group.ID)
	if keyHasName(keyType) {
		key = kbin.AppendString(key, name)
	}
	return shard.Record{Key: key, Value: value}
}

// Owns implements [group.Type].
func (s *Type) Owns(keyType uint16) bool {
	return keyType >= epochKeyType && keyType <= assignmentKeyType || keyType == regexKeyType
}

// Replay implements [group.Type]. A consumer group's durable state changes only through it.
func (s *Type) Replay(r shard.Record) error {
	if err := s.replay(r.Key, r.Value); err != nil {
		return fmt.Errorf("consumer group record of type %d: %w", binary.BigEndian.Uint16(r.Key), err)
	}
	return nil
}

func (s *Type) replay(key, value []byte) error {
	k := kbin.Reader{Src: key}
	keyType, id, name := k.Uint16(), k.String(), ""
	if keyHasName(keyType) {
		name = k.String()
	}
	if err := k.Complete(); err != nil || keyType == oldTopicsKeyType {
		return err
	}
	r := &valueReader{Reader: kbin.Reader{Src: value}}
	if value != nil {
		if version := r.Int16(); version != 0 {
			return fmt.Errorf("version %d: %w", version, shard.ErrNewer)
		}
	}
	c := s.ensure(s.Ensure(id))
	switch keyType {
	case epochKeyType:
		c.applyEpoch(unlessTombstone(value, r, readEpochValue))
	case targetEpochKeyType:
		c.applyTargetEpoch(unlessTombstone(value, r, readEpochValue))
	case metadataKeyType:
		c.applyMetadata(name, unlessTombstone(value, r, readMetadata))
	case targetKeyType:
		c.applyTarget(name, unlessTombstone(value, r, readTarget))
	case assignmentKeyType:
		c.applyAssignment(name, unlessTombstone(value, r, readAssignment))
	case regexKeyType:
		c.applyResolvedRegex(name, unlessTombstone(value, r, readResolvedRegex))
	}
	return r.err()
}

func unlessTombstone[V any](value []byte, r *valueReader, read func(*valueReader) V) *V {
	if value == nil {
		return nil
	}
	return new(read(r))
}

func (c *Group) applyEpoch(s *epochValue) {
	c.live = s != nil
	if c.live {
		c.epoch, c.inputHash = s.epoch, uint64(s.detail)
	}
}

func (c *Group) applyTargetEpoch(s *epochValue) {
	c.targetEpoch, c.assignedAt = 0, 0
	if s != nil {
		c.targetEpoch, c.assignedAt = s.epoch, s.detail
	}
}

func (c *Group) write(records ...shard.Record) error {
	return c.state.WriteAndReplay(c.group.ID, records...)
}

func (c *Group) epochRecord(epoch int32, inputHash uint64) shard.Record {
	return c.record(epochKeyType, "", epochValue{epoch, int64(inputHash)}.encode())
}

func (c *Group) targetEpochRecord(epoch int32, assignedAt int64) shard.Record {
	return c.record(targetEpochKeyType, "", epochValue{epoch, assignedAt}.encode())
}

func (c *Group) memberRecords(
	id string, md *memberMetadata, target assign.Set, a *currentAssignment,
) []shard.Record {
	records := []shard.Record{c.record(metadataKeyType, id, md.encode())}
	if len(target) > 0 {
		records = append(records, c.record(targetKeyType, id, encodeTarget(target)))
	}
	return append(records, c.record(assignmentKeyType, id, a.encode()))
}

func (c *Group) memberTombstones(id string) []shard.Record {
	return []shard.Record{
		c.record(assignmentKeyType, id, nil),
		c.record(targetKeyType, id, nil),
		c.record(metadataKeyType, id, nil),
	}
}

// Stored implements [group.Membership].
func (c *Group) Stored() bool {
	return c.live || c.targetEpoch != 0 || len(c.members) > 0 || len(c.resolvedRegexes) > 0
}

// Erase implements [group.Type].
func (s *Type) Erase(g *group.Group) error {
	if c := s.of(g); c != nil {
		return c.Erase()
	}
	return nil
}

// Erase writes tombstones for the group, or for what is left of it. The first batch has the tombstone
// of the epoch record, which ends the group. It also holds successor, the records of the group that
// replaces this one.
func (c *Group) Erase(successor ...shard.Record) error {
	if !c.Stored() {
		c.group.Set(c.state, nil)
		return nil
	}
	if err := c.write(append(successor, c.record(epochKeyType, "", nil))...); err != nil {
		return err
	}
	for _, id := range sortedKeys(c.members) {
		if err := c.write(c.memberTombstones(id)...); err != nil {
			return err
		}
	}
	for _, regex := range sortedKeys(c.resolvedRegexes) {
		if err := c.write(c.record(regexKeyType, regex, nil)); err != nil {
			return err
		}
	}
	if err := c.write(c.record(targetEpochKeyType, "", nil)); err != nil {
		return err
	}
	c.group.Set(c.state, nil)
	return nil
}
