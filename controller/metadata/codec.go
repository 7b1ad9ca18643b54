package metadata

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/ottla-dev/ottla/internal/format"
)

var (
	// ErrNewer means that a later release wrote the data. Replay must stop, because a node that skipped a
	// record would have different metadata from its peers.
	ErrNewer = errors.New("the metadata was written by a newer release of Ottla; upgrade this node")

	errDamaged = errors.New("the metadata is damaged")
)

// The first byte of an entry names its encoding: see level1.go and level2.go.
const (
	entryLevel1 = 1
	entryLevel2 = 2
)

// An appender adds one record to the end of an entry.
type appender func(entry []byte, r Record) []byte

func encodingAt(level format.Level) (version byte, appendRecord appender) {
	if level < format.Level2 {
		return entryLevel1, appendLevel1
	}
	return entryLevel2, appendLevel2
}

// Encode returns the bytes of one Raft entry. level is the cluster's format level before that entry. So
// the entry that raises the level is still in the old encoding, and a node that is too old can read it
// and stop with a clear error.
//
// Encode returns an error for a record or a field that the level cannot hold. It never drops one
// silently.
func Encode(level format.Level, records []Record) ([]byte, error) {
	version, appendRecord := encodingAt(level)
	entry := []byte{version}
	for _, r := range records {
		start := len(entry)
		entry = appendRecord(entry, r)
		if version == entryLevel1 && !roundTripsAtLevel1(entry[start:], r) {
			return nil, level.Require(format.Level2, "this change to the metadata")
		}
	}
	return entry, nil
}

// roundTripsAtLevel1 reports whether data, which is r in the encoding of level 1, decodes to all of r
// again.
func roundTripsAtLevel1(data []byte, r Record) bool {
	decoded, err := decodeLevel1(data)
	return err == nil && len(decoded) == 1 && bytes.Equal(appendLevel2(nil, decoded[0]), appendLevel2(nil, r))
}

// Decode reverses [Encode], at any level. The records keep no reference to data.
func Decode(data []byte) ([]Record, error) {
	if len(data) == 0 || data[0] == 0 {
		return nil, fmt.Errorf("%w: an entry has no version", errDamaged)
	}
	switch data[0] {
	case entryLevel1:
		return decodeLevel1(data[1:])
	case entryLevel2:
		return decodeLevel2(data[1:])
	}
	return nil, fmt.Errorf("entry version %d: %w", data[0], ErrNewer)
}
