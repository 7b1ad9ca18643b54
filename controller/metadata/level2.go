package metadata

// This file is the encoding of format level 2: an entry is a [metadatapb.Entry].
//
// An unknown record stops the replay. An unknown field is skipped, so a field that every node has
// to act on may be written only at a format level that older releases refuse.

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ottla-dev/ottla/controller/internal/metadatapb"
)

// appendLevel2 appends one record as an Entry of its own. Protobuf reads consecutive messages as one,
// with their lists joined. So a snapshot can be written without building one large message.
func appendLevel2(data []byte, r Record) []byte {
	entry := &metadatapb.Entry{Records: []*metadatapb.Record{r.toProto()}}
	// Only a string field can fail to encode, and the schema has none.
	data, _ = proto.MarshalOptions{Deterministic: true}.MarshalAppend(data, entry)
	return data
}

func decodeLevel2(data []byte) ([]Record, error) {
	var entry metadatapb.Entry
	if err := proto.Unmarshal(data, &entry); err != nil {
		return nil, fmt.Errorf("%w: %w", errDamaged, err)
	}
	var records []Record
	for i, message := range entry.Records {
		var c converter
		r := c.record(message)
		if r == nil {
			return nil, fmt.Errorf("record %d is of an unknown kind: %w", i, ErrNewer)
		}
		if c.err != nil {
			return nil, fmt.Errorf("%w: record %d (%T): %w", errDamaged, i, r, c.err)
		}
		records = append(records, r)
	}
	return records, nil
}

// A converter turns a protobuf message into a record. It sets err if a value does not fit the record's
// field.
type converter struct{ err error }

func (c *converter) id(data []byte) [16]byte {
	if len(data) != 16 {
		c.err = errors.New("an id is not 16 bytes long")
		return [16]byte{}
	}
	return [16]byte(data)
}

// narrow converts to a type that protobuf does not have.
func narrow[N ~int8 | ~int16](c *converter, n int32) N {
	if int32(N(n)) != n {
		c.err = fmt.Errorf("%d is out of range", n)
	}
	return N(n)
}

func settingsToProto(settings map[string]string) []*metadatapb.Setting {
	var list []*metadatapb.Setting
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		list = append(list, &metadatapb.Setting{Name: []byte(name), Value: []byte(settings[name])})
	}
	return list
}

func settingsFromProto(list []*metadatapb.Setting) map[string]string {
	if len(list) == 0 {
		return nil
	}
	settings := make(map[string]string, len(list))
	for _, s := range list {
		settings[string(s.Name)] = string(s.Value)
	}
	return settings
}
