package shard

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// ErrNewer fails the load of a partition that has a record which this version cannot read. Skipping
// the record would lose what it says. That is why a new kind of record waits for [Env.Level].
var ErrNewer = errors.New("written by a newer version of Ottla; run that version")

// A Decoder is the key or the value of a record in one of kmsg's schemas.
type Decoder interface{ ReadFrom([]byte) error }

// Decode reads r's key into key and returns its value, which is nil for a tombstone. A value starts
// with its version, which must not be above newest.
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
