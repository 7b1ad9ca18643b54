package offsets

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol"
)

// The schemas are Kafka's. A key starts with its type and a value with its version.
const (
	oldKeyType = 0
	keyType    = 1

	// expiringVersion is the only value version with an expiry time. It has neither a leader epoch nor
	// a topic id.
	expiringVersion = 1
	// leaderEpochVersion is the first with a leader epoch.
	leaderEpochVersion = 3
	valueVersion       = 4
)

// expiryTag is a tagged field that Ottla adds to a value, from format level 2 on. It holds the expiry
// time, because Kafka's versions with a topic id have no field for that.
const expiryTag = 10000

// NoProducer is the producer id of a record outside any transaction.
const NoProducer = -1

// Owns reports whether records with this type of key are offsets.
func Owns(recordType uint16) bool { return recordType == oldKeyType || recordType == keyType }

// An Offset is one partition of a commit.
type Offset struct {
	Topic       string
	TopicID     protocol.TopicID
	Partition   int32
	Offset      int64
	LeaderEpoch int32
	Metadata    string
	Timestamp   int64 // of the commit in Unix milliseconds, if positive; otherwise now
}

// Value returns what is stored for o, if it is committed at now, in Unix milliseconds.
// retentionMillis overrides the broker's retention, unless it is -1.
func (o *Offset) Value(now, retentionMillis int64, level format.Level) kmsg.OffsetCommitValue {
	value := kmsg.OffsetCommitValue{
		Offset: o.Offset, Metadata: o.Metadata, CommitTimestamp: now,
		LeaderEpoch: -1, ExpireTimestamp: -1,
	}
	if o.Timestamp > 0 {
		value.CommitTimestamp = o.Timestamp
	}
	if retentionMillis == -1 {
		value.Version, value.LeaderEpoch, value.TopicID = valueVersion, o.LeaderEpoch, o.TopicID
	} else {
		value.Version, value.ExpireTimestamp = expiringVersion, addMillis(now, retentionMillis)
		if level >= format.Level2 {
			value = withTopicID(value, o.TopicID)
		}
	}
	return value
}

// withTopicID converts a value to the newest version, without losing any field, and sets its topic id.
func withTopicID(value kmsg.OffsetCommitValue, id protocol.TopicID) kmsg.OffsetCommitValue {
	if value.Version < leaderEpochVersion {
		value.LeaderEpoch = -1
	}
	if value.ExpireTimestamp != -1 {
		protocol.SetOffsetTag(&value.UnknownTags, expiryTag, max(value.ExpireTimestamp, 0))
	}
	value.Version, value.TopicID, value.ExpireTimestamp = valueVersion, id, -1
	return value
}

// Record returns the record that sets an offset, or its tombstone if value is nil.
func Record(key Key, value *kmsg.OffsetCommitValue) shard.Record {
	k := kmsg.OffsetCommitKey{
		Version: keyType, Group: key.Group, Topic: key.Topic, Partition: key.Partition,
	}
	r := shard.Record{Key: k.AppendTo(make([]byte, 0, 10+len(key.Group)+len(key.Topic)))}
	if value != nil {
		r.Value = value.AppendTo(make([]byte, 0, 48+len(value.Metadata)))
	}
	return r
}

// Replay applies an offset record and returns its group id. The offset is staged if the record is part
// of a transaction, and committed if producerID is NoProducer.
func (s *Store) Replay(producerID int64, r shard.Record) (group string, err error) {
	var k kmsg.OffsetCommitKey
	value, err := shard.Decode[kmsg.OffsetCommitValue](r, &k, valueVersion)
	if err != nil {
		return "", fmt.Errorf("offset record: %w", err)
	}
	if key := (Key{k.Group, k.Topic, k.Partition}); producerID == NoProducer || value == nil {
		s.Apply(key, value)
	} else {
		s.stage(producerID, key, *value)
	}
	return k.Group, nil
}
