package txn

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/protocol/record"
)

// The schemas are Kafka's. A key starts with its type and a value with its version.
const (
	keyType      = 0
	valueVersion = 1

	// roomToPrepare is how many bytes of tagged fields the PrepareCommit or PrepareAbort record may
	// have beyond the Ongoing one. An ongoing transaction must leave that much free in a batch.
	// Otherwise it could grow so large that it could never end.
	roomToPrepare = 32
)

func key(id string) []byte {
	k := kmsg.TxnMetadataKey{Version: keyType, TransactionalID: id}
	return k.AppendTo(make([]byte, 0, 4+len(id)))
}

func (v txnMetadata) record(id string) shard.Record {
	value := kmsg.TxnMetadataValue(v)
	value.Version = valueVersion
	if value.Topics == nil && v.State != empty {
		value.Topics = []Topic{} // Kafka writes null only for a producer that has not begun
	}
	return shard.Record{Key: key(id), Value: value.AppendTo(make([]byte, 0, 128))}
}

// Replay applies a batch from the log.
func (s *State) Replay(batch record.Batch) error {
	if batch.IsControl() {
		// A marker is here only if a producer added this partition of __transaction_state to its
		// transaction. It does not concern the coordinator.
		return nil
	}
	var failure error
	err := batch.Each(func(r record.Record) bool {
		failure = s.replayRecord(r.Key, r.Value)
		return failure == nil
	})
	return errors.Join(err, failure)
}

func (s *State) replayRecord(key, value []byte) error {
	if len(key) >= 2 && binary.BigEndian.Uint16(key) != keyType {
		return fmt.Errorf("record type %d: %w", binary.BigEndian.Uint16(key), shard.ErrNewer)
	}
	var k kmsg.TxnMetadataKey
	if err := k.ReadFrom(key); err != nil {
		return fmt.Errorf("transaction key: %w", err)
	}
	if value == nil {
		delete(s.entries, k.TransactionalID)
		return nil
	}
	if len(value) >= 2 && binary.BigEndian.Uint16(value) > valueVersion {
		return fmt.Errorf("transaction record version %d: %w", binary.BigEndian.Uint16(value),
			shard.ErrNewer)
	}
	var v kmsg.TxnMetadataValue
	if err := v.ReadFrom(value); err != nil {
		return fmt.Errorf("transaction record: %w", err)
	}
	if v.State < empty || v.State > completeAbort {
		return fmt.Errorf("transaction state %d: %w", v.State, shard.ErrNewer)
	}
	v.Version, v.Topics, v.UnknownTags = valueVersion, union(v.Topics, nil), kmsg.Tags{}
	s.entries[k.TransactionalID] = &entry{id: k.TransactionalID, metadata: txnMetadata(v)}
	return nil
}
