package group

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// The types of a consumer group's records. A key has the type and the group's id, and for some
// types a member id or a regular expression.
const (
	epochKeyType       = 3
	oldTopicsKeyType   = 4 // Kafka 4.0's, which the fingerprint replaces
	profileKeyType     = 5
	targetEpochKeyType = 6
	targetKeyType      = 7
	holdingKeyType     = 8
	patternKeyType     = 16
)

func keyHasName(keyType uint16) bool {
	return keyType != epochKeyType && keyType != oldTopicsKeyType && keyType != targetEpochKeyType
}

func (c *consumerGroup) record(keyType uint16, name string, value []byte) shard.Record {
	key := kbin.AppendString(kbin.AppendUint16(nil, keyType), c.group.id)
	if keyHasName(keyType) {
		key = kbin.AppendString(key, name)
	}
	return shard.Record{Key: key, Value: value}
}

// replayConsumerRecord is the one way in which a consumer group's durable state changes.
func (s *State) replayConsumerRecord(key, value []byte) error {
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
			return fmt.Errorf("version %d: %w", version, errNewer)
		}
	}
	c := s.ensureGroup(id).ensureConsumers(s)
	switch keyType {
	case epochKeyType:
		c.applyEpoch(unlessTombstone(value, r, readStamp))
	case targetEpochKeyType:
		c.applyTargetEpoch(unlessTombstone(value, r, readStamp))
	case profileKeyType:
		c.applyProfile(name, unlessTombstone(value, r, readProfile))
	case targetKeyType:
		c.applyTarget(name, unlessTombstone(value, r, readTarget))
	case holdingKeyType:
		c.applyHolding(name, unlessTombstone(value, r, readHolding))
	case patternKeyType:
		c.applyPattern(name, unlessTombstone(value, r, readPattern))
	}
	return r.err()
}

func unlessTombstone[V any](value []byte, r *valueReader, read func(*valueReader) V) *V {
	if value == nil {
		return nil
	}
	return new(read(r))
}

func (g *group) ensureConsumers(s *State) *consumerGroup {
	if g.consumers == nil {
		g.consumers = newConsumerGroup(s, g)
	}
	return g.consumers
}

func (c *consumerGroup) applyEpoch(s *stamp) {
	if c.live = s != nil; c.live {
		c.epoch, c.fingerprint = s.epoch, uint64(s.detail)
	}
}

func (c *consumerGroup) applyTargetEpoch(s *stamp) {
	if c.targetEpoch, c.assignedAt = 0, 0; s != nil {
		c.targetEpoch, c.assignedAt = s.epoch, s.detail
	}
}

// write stores records in one batch and applies them, by reading them as a replay would.
func (c *consumerGroup) write(records ...shard.Record) error {
	if err := c.state.write(c.group.id, records...); err != nil {
		return err
	}
	for _, r := range records {
		if err := c.state.replayRecord(noProducer, r.Key, r.Value); err != nil {
			return err
		}
	}
	return nil
}

func (c *consumerGroup) epochRecord(epoch int32, fingerprint uint64) shard.Record {
	return c.record(epochKeyType, "", stamp{epoch, int64(fingerprint)}.encode())
}

func (c *consumerGroup) targetEpochRecord(epoch int32, assignedAt int64) shard.Record {
	return c.record(targetEpochKeyType, "", stamp{epoch, assignedAt}.encode())
}

func (c *consumerGroup) memberRecords(id string, p *profile, target assign.Set, h *holding) []shard.Record {
	records := []shard.Record{c.record(profileKeyType, id, p.encode())}
	if len(target) > 0 {
		records = append(records, c.record(targetKeyType, id, encodeTarget(target)))
	}
	return append(records, c.record(holdingKeyType, id, h.encode()))
}

func (c *consumerGroup) memberTombstones(id string) []shard.Record {
	return []shard.Record{
		c.record(holdingKeyType, id, nil), c.record(targetKeyType, id, nil), c.record(profileKeyType, id, nil),
	}
}

// isBlank reports whether the log holds nothing of the group, which may be nil.
func (c *consumerGroup) isBlank() bool {
	return c == nil || !c.live && c.targetEpoch == 0 && len(c.members) == 0 && len(c.patterns) == 0
}

// eraseConsumers removes the consumer group under g's id, or what is left of one. It ends with
// the first batch, which also holds the records of whatever takes its place.
func (g *group) eraseConsumers(successor ...shard.Record) error {
	c := g.consumers
	if c.isBlank() {
		g.consumers = nil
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
	for _, regex := range sortedKeys(c.patterns) {
		if err := c.write(c.record(patternKeyType, regex, nil)); err != nil {
			return err
		}
	}
	if err := c.write(c.record(targetEpochKeyType, "", nil)); err != nil {
		return err
	}
	g.consumers = nil
	return nil
}
