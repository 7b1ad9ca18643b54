package checkpoint

import (
	"bytes"
	"encoding/binary"

	"github.com/ottla-dev/ottla/log/internal/cleaner"
	"github.com/ottla-dev/ottla/log/internal/segment"
)

// These structs are version 1 of the file, field by field and big-endian. The first release reads
// them, so they never change, and they name no type that could.
type (
	headerV1 struct {
		TopicID                     [16]byte
		Start, HighWatermark        int64
		Cleaned, Tombstone, Horizon int64
		IntentKind                  uint8
		IntentBase                  int64
		Moves                       uint32
		Remade                      int64
	}
	segmentV1 struct {
		Base, Next, Size                                 int64
		FirstTimestamp, MaxTimestamp, MaxTimestampOffset int64
		Created, Appended, Verified                      int64
		HasEmpty                                         bool
		Index, TimeIndex, TxnIndex                       extentV1
	}
	extentV1 struct {
		Bytes    int64
		Checksum uint32
	}
	epochV1 struct {
		Epoch  int32
		Offset int64
	}
	transactionV1 struct{ First, Marker int64 }
)

func encodeV1(c *Checkpoint) []byte {
	out := appendFixed(nil, headerV1{
		TopicID: c.TopicID, Start: c.Start, HighWatermark: c.HighWatermark,
		Cleaned: c.Compaction.Cleaned, Tombstone: c.Compaction.Tombstone, Horizon: c.Compaction.Horizon,
		IntentKind: uint8(c.Intent.Kind), IntentBase: c.Intent.Base, Moves: c.Moves, Remade: c.Remade,
	})
	out = appendList(out, convert(c.Segments, segmentToV1))
	out = appendList(out, convert(c.Epochs, func(e EpochStart) epochV1 { return epochV1(e) }))
	out = appendList(out, convert(c.Unreplicated, func(t Transaction) transactionV1 { return transactionV1(t) }))
	out = appendList(out, c.DamagedSegments)
	out = appendList(out, c.Seen)
	return appendList(out, c.Producers)
}

func decodeV1(payload []byte) (*Checkpoint, bool) {
	var (
		c            Checkpoint
		h            headerV1
		segments     []segmentV1
		epochs       []epochV1
		transactions []transactionV1
	)
	in := bytes.NewReader(payload)
	complete := binary.Read(in, binary.BigEndian, &h) == nil &&
		readList(in, &segments) && readList(in, &epochs) && readList(in, &transactions) &&
		readList(in, &c.DamagedSegments) && readList(in, &c.Seen) && readList(in, &c.Producers)
	if !complete || in.Len() != 0 || len(segments) == 0 || IntentKind(h.IntentKind) > Swap {
		return nil, false
	}
	c.TopicID, c.Start, c.HighWatermark = h.TopicID, h.Start, h.HighWatermark
	c.Compaction = cleaner.Progress{Cleaned: h.Cleaned, Tombstone: h.Tombstone, Horizon: h.Horizon}
	c.Intent = Intent{Kind: IntentKind(h.IntentKind), Base: h.IntentBase}
	c.Moves, c.Remade = h.Moves, h.Remade
	c.Segments = convert(segments, segmentFromV1)
	c.Epochs = convert(epochs, func(e epochV1) EpochStart { return EpochStart(e) })
	c.Unreplicated = convert(transactions, func(t transactionV1) Transaction { return Transaction(t) })
	return &c, true
}

func segmentToV1(s segment.Summary) segmentV1 {
	return segmentV1{
		Base: s.Base, Next: s.Next, Size: s.Size, FirstTimestamp: s.FirstTimestamp,
		MaxTimestamp: s.MaxTimestamp, MaxTimestampOffset: s.MaxTimestampOffset,
		Created: s.Created, Appended: s.Appended, Verified: s.Verified, HasEmpty: s.HasEmpty,
		Index: extentV1(s.Index), TimeIndex: extentV1(s.TimeIndex), TxnIndex: extentV1(s.TxnIndex),
	}
}

func segmentFromV1(s segmentV1) segment.Summary {
	return segment.Summary{
		Base: s.Base, Next: s.Next, Size: s.Size, FirstTimestamp: s.FirstTimestamp,
		MaxTimestamp: s.MaxTimestamp, MaxTimestampOffset: s.MaxTimestampOffset,
		Created: s.Created, Appended: s.Appended, Verified: s.Verified, HasEmpty: s.HasEmpty,
		Index: segment.Extent(s.Index), TimeIndex: segment.Extent(s.TimeIndex),
		TxnIndex: segment.Extent(s.TxnIndex),
	}
}

func appendFixed[T any](out []byte, value T) []byte {
	out, _ = binary.Append(out, binary.BigEndian, value) // every type above has a fixed size
	return out
}

// appendList appends a count and that many values.
func appendList[E any](out []byte, list []E) []byte {
	return appendFixed(binary.BigEndian.AppendUint32(out, uint32(len(list))), list)
}

func readList[E any](in *bytes.Reader, list *[]E) bool {
	var count uint32
	if err := binary.Read(in, binary.BigEndian, &count); err != nil {
		return false
	}
	if count == 0 {
		return true
	}
	if int64(count)*int64(binary.Size(new(E))) > int64(in.Len()) {
		return false
	}
	*list = make([]E, count)
	return binary.Read(in, binary.BigEndian, *list) == nil
}

func convert[From, To any](list []From, each func(From) To) []To {
	if len(list) == 0 {
		return nil
	}
	out := make([]To, len(list))
	for i, element := range list {
		out[i] = each(element)
	}
	return out
}
