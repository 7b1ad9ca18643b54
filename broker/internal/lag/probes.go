package lag

import (
	"encoding/binary"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/ottla-dev/ottla/broker/internal/lag/lagpb"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol"
)

// maxProbesBytes is room for maxProbes probes. It bounds what decoding a request can allocate.
const maxProbesBytes = 2 << 20

// A probeCodec encodes probes and the readings that answer them. The first byte of a request, which ask
// returns, names the codec. The sender chooses the codec by the cluster's format level, and the leader by
// that byte.
type probeCodec interface {
	ask() byte
	appendProbes(prefix []byte, probes []probe) []byte
	probes(data []byte) ([]probe, error)
	encodeReadings(readings []Reading) []byte
	readings(data []byte) ([]Reading, error)
}

func probeCodecAt(level format.Level) probeCodec {
	if level < format.Level2 {
		return fixedCodec{}
	}
	return protobufCodec{}
}

// fixedCodec is the encoding of format level 1, and must not change. A list is the fields of its items,
// big-endian, one after another.
type fixedCodec struct{}

type (
	fixedProbe struct {
		TopicID   protocol.TopicID
		Partition int32
		Offset    int64
	}
	fixedReading struct{ Start, End, AgeMillis int64 }
)

func (fixedCodec) ask() byte { return askFixedProbes }

func (fixedCodec) appendProbes(prefix []byte, probes []probe) []byte {
	return appendFixed(prefix, convert(probes, func(p probe) fixedProbe { return fixedProbe(p) }))
}

func (fixedCodec) probes(data []byte) ([]probe, error) {
	items, err := decodeFixed[fixedProbe](data)
	return convert(items, func(p fixedProbe) probe { return probe(p) }), err
}

func (fixedCodec) encodeReadings(readings []Reading) []byte {
	return appendFixed(nil, convert(readings, func(r Reading) fixedReading { return fixedReading(r) }))
}

func (fixedCodec) readings(data []byte) ([]Reading, error) {
	items, err := decodeFixed[fixedReading](data)
	return convert(items, func(r fixedReading) Reading { return Reading(r) }), err
}

func appendFixed[T fixedProbe | fixedReading](prefix []byte, items []T) []byte {
	data, _ := binary.Append(prefix, binary.BigEndian, items) // both types have a fixed size
	return data
}

func decodeFixed[T fixedProbe | fixedReading](data []byte) ([]T, error) {
	size := binary.Size(new(T))
	if len(data)%size != 0 || len(data)/size > maxProbes {
		return nil, fmt.Errorf("%d bytes are not up to %d entries of %d bytes", len(data), maxProbes, size)
	}
	items := make([]T, len(data)/size)
	_, err := binary.Decode(data, binary.BigEndian, items)
	return items, err
}

// protobufCodec is the encoding of format level 2. Its messages have no strings, so encoding cannot fail.
type protobufCodec struct{}

func (protobufCodec) ask() byte { return askProbes }

func (protobufCodec) appendProbes(prefix []byte, probes []probe) []byte {
	request := &lagpb.ProbesRequest{Probes: convert(probes, func(p probe) *lagpb.Probe {
		return &lagpb.Probe{TopicId: p.TopicID[:], Partition: uint32(p.Partition), Offset: p.Offset}
	})}
	data, _ := proto.MarshalOptions{}.MarshalAppend(prefix, request)
	return data
}

func (protobufCodec) probes(data []byte) ([]probe, error) {
	if len(data) > maxProbesBytes {
		return nil, fmt.Errorf("the request exceeds %d bytes", maxProbesBytes)
	}
	var request lagpb.ProbesRequest
	if err := proto.Unmarshal(data, &request); err != nil {
		return nil, err
	}
	if len(request.Probes) > maxProbes {
		return nil, fmt.Errorf("the request has more than %d probes", maxProbes)
	}
	probes := make([]probe, len(request.Probes))
	for i, p := range request.Probes {
		if len(p.TopicId) != len(protocol.TopicID{}) {
			return nil, errors.New("a probe has no topic id")
		}
		probes[i] = probe{TopicID: protocol.TopicID(p.TopicId), Partition: int32(p.Partition), Offset: p.Offset}
	}
	return probes, nil
}

func (protobufCodec) encodeReadings(readings []Reading) []byte {
	data, _ := proto.Marshal(&lagpb.ProbesReply{Readings: convert(readings, func(r Reading) *lagpb.Reading {
		return &lagpb.Reading{Start: r.Start, End: r.End, AgeMillis: r.AgeMillis}
	})})
	return data
}

func (protobufCodec) readings(data []byte) ([]Reading, error) {
	var reply lagpb.ProbesReply
	if err := proto.Unmarshal(data, &reply); err != nil {
		return nil, err
	}
	return convert(reply.Readings, func(r *lagpb.Reading) Reading {
		return Reading{Start: r.Start, End: r.End, AgeMillis: r.AgeMillis}
	}), nil
}

func convert[From, To any](items []From, each func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = each(item)
	}
	return converted
}
