package record

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/ottla-dev/ottla/internal/stepwise"
)

// A message of format 0 or 1 is: offset, length, CRC-32 of the rest, magic, attributes,
// timestamp (format 1 only), key, value. A compressed one is a wrapper, whose value is more
// messages.
const (
	messageChecksumAt = 12
	smallestMessage   = 14 // length of a format 0 message with a null key and value
)

type message struct {
	magic      byte
	codec      Codec
	timestamp  int64
	key, value []byte
}

// Convert is [Validate] for Produce v0-2, which carry message formats 0 and 1. It makes one batch of all
// the messages, with the producer's codec unless the topic wants another. Records of format 0 get
// [NoTimestamp].
func Convert(messageSet []byte, rules Rules) (Batch, error) {
	first, _, err := nextEntry(messageSet)
	switch {
	case err != nil:
		return nil, err
	case first == nil:
		return nil, fmt.Errorf("%w: the request holds no whole message", ErrInvalid)
	case first[magicAt] == currentMagic:
		return Validate(messageSet, rules)
	}
	var validated Batch
	err = withWorkspace(func(w *workspace) error {
		c := converter{workspace: w, magic: first[magicAt]}
		err := c.addAll(messageSet, outerSet)
		if err == nil {
			b := c.builder.Build()
			validated, err = validateRecords(b, b[HeaderSize:], c.codec, rules)
		}
		return err
	})
	return validated, err
}

// A nesting says where a message set comes from.
type nesting uint8

const (
	outerSet nesting = iota // the request
	innerSet                // the value of a compressed wrapper
)

// A converter collects the messages of an old-format message set into one batch.
type converter struct {
	workspace *workspace
	builder   Builder
	magic     byte  // of the first message; all others must match
	codec     Codec // of the last wrapper
}

func (c *converter) addAll(messageSet []byte, level nesting) error {
	for len(messageSet) > 0 {
		entry, rest, err := nextEntry(messageSet)
		if entry == nil {
			if err == nil && level == innerSet {
				return fmt.Errorf("%w: a compressed message is cut short", ErrInvalid)
			}
			return err
		}
		if entry[magicAt] != c.magic {
			return fmt.Errorf("%w: it mixes message formats %d and %d", ErrInvalid, c.magic, entry[magicAt])
		}
		m, err := parseMessage(entry)
		switch {
		case err != nil:
			return err
		case m.codec == None:
			c.builder.Add(m.timestamp, m.key, m.value)
		case level == innerSet:
			return fmt.Errorf("%w: a compressed message holds another", ErrInvalid)
		default:
			if err := c.unwrap(m); err != nil {
				return err
			}
		}
		if c.builder.Size() > c.workspace.limit() {
			return errInflated
		}
		messageSet = rest
	}
	return nil
}

func (c *converter) unwrap(wrapper message) error {
	if wrapper.codec == Zstd {
		return fmt.Errorf("%w: zstd needs message format 2", ErrCodec)
	}
	if wrapper.codec == LZ4 && wrapper.magic == 0 {
		wrapper.value = fixLZ4HeaderChecksum(wrapper.value)
	}
	inner, err := c.workspace.decompress(wrapper.codec, wrapper.value)
	if err != nil {
		return err
	}
	if len(inner) == 0 {
		return fmt.Errorf("%w: a compressed message is empty", ErrInvalid)
	}
	c.codec = wrapper.codec
	return c.addAll(inner, innerSet)
}

func parseMessage(entry []byte) (message, error) {
	if binary.BigEndian.Uint32(entry[messageChecksumAt:]) != stepwise.Checksum(entry[magicAt:], crc32.IEEETable) {
		return message{}, fmt.Errorf("%w: a message fails its checksum", ErrCorrupt)
	}
	r := kbin.Reader{Src: entry[magicAt:]}
	m := message{magic: byte(r.Int8()), codec: Codec(r.Int8() & codecMask), timestamp: NoTimestamp}
	if m.magic > 0 {
		m.timestamp = r.Int64()
	}
	m.key, m.value = r.NullableBytes(), r.NullableBytes()
	if !r.Ok() || len(r.Src) > 0 {
		return message{}, fmt.Errorf("%w: a message's key and value do not fill it", ErrInvalid)
	}
	return m, nil
}
