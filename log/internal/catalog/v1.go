package catalog

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/ottla-dev/ottla/log"
)

// This file is version 1 of both formats. The first release reads it, so it never changes.

func encodeCatalogV1(c Catalog) []byte {
	out := binary.BigEndian.AppendUint64(nil, uint64(c.CleanEpoch))
	for _, id := range c.Logs {
		out = appendIDV1(out, id)
	}
	return out
}

func decodeCatalogV1(payload []byte) (Catalog, bool) {
	const epochBytes = 8
	if len(payload) < epochBytes {
		return Catalog{}, false
	}
	c := Catalog{CleanEpoch: int64(binary.BigEndian.Uint64(payload))}
	for payload = payload[epochBytes:]; len(payload) > 0; {
		id, rest, ok := cutIDV1(payload)
		if !ok {
			return Catalog{}, false
		}
		c.Logs, payload = append(c.Logs, id), rest
	}
	return c, true
}

func encodeAmendmentsV1(a Amendments) []byte {
	var out []byte
	for _, id := range slices.SortedFunc(maps.Keys(a), log.ID.Compare) {
		var listed byte
		if a[id] {
			listed = 1
		}
		out = appendIDV1(append(out, listed), id)
	}
	return out
}

func decodeAmendmentsV1(payload []byte) (Amendments, bool) {
	a := Amendments{}
	for len(payload) > 0 {
		id, rest, ok := cutIDV1(payload[1:])
		if !ok || payload[0] > 1 {
			return nil, false
		}
		a[id], payload = payload[0] == 1, rest
	}
	return a, true
}

func appendIDV1(out []byte, id log.ID) []byte {
	out = append(out, id.TopicID[:]...)
	out = binary.BigEndian.AppendUint32(out, uint32(id.Partition))
	out = binary.BigEndian.AppendUint32(out, uint32(len(id.Topic)))
	return append(out, id.Topic...)
}

func cutIDV1(in []byte) (id log.ID, rest []byte, ok bool) {
	const partitionAt, lengthAt, topicAt = 16, 20, 24
	if len(in) < topicAt {
		return log.ID{}, nil, false
	}
	length, rest := binary.BigEndian.Uint32(in[lengthAt:]), in[topicAt:]
	if int64(length) > int64(len(rest)) {
		return log.ID{}, nil, false
	}
	id.TopicID = [16]byte(in)
	id.Partition = int32(binary.BigEndian.Uint32(in[partitionAt:]))
	id.Topic = string(rest[:length])
	return id, rest[length:], true
}
