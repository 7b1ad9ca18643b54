package shard

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// ErrNewer means that a partition has a record which this release cannot read. The load fails, because
// skipping the record would lose state. A machine must therefore write a new kind of record only once
// [Env.Level] says that every node can read it.
var ErrNewer = errors.New("written by a newer version of Ottla; run that version")

// A Decoder is the key or the value of a record in one of kmsg's schemas.
type Decoder interface{ ReadFrom([]byte) error }

// Decode reads r's key into key, and returns r's value, or nil for a tombstone. It returns [ErrNewer]
// if the version at the start of the value is above newest.
func Decode[V any, P interface {
	*V
	Decoder
}](r Record, key Decoder, newest uint16) (*V, error) {
	if err := key.ReadFrom(r.Key); err != nil || r.Value == nil {
		return nil, err
	}
	if len(r.Value) >= 2 {
		if version := binary.BigEndian.Uint16(r.Value); version > newest {
			return nil, fmt.Errorf("version %d: %w", version, ErrNewer)
		}
	}
	value := new(V)
	return value, P(value).ReadFrom(r.Value)
}
