package record

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func oldMessage(magic int8, codec Codec, timestamp int64, key, value []byte) []byte {
	var data []byte
	if magic == 0 {
		data = (&kmsg.MessageV0{Attributes: int8(codec), Key: key, Value: value}).AppendTo(nil)
	} else {
		data = (&kmsg.MessageV1{Magic: 1, Attributes: int8(codec), Timestamp: timestamp, Key: key, Value: value}).AppendTo(nil)
	}
	return sealMessage(data)
}

func sealMessage(data []byte) []byte {
	binary.BigEndian.PutUint32(data[lengthAt:], uint32(len(data)-prefixSize))
	binary.BigEndian.PutUint32(data[messageChecksumAt:], crc32.ChecksumIEEE(data[magicAt:]))
	return data
}

func wrapper(magic int8, codec Codec, inner []byte) []byte {
	return oldMessage(magic, codec, 0, nil, new(workspace).compress(codec, Levels{}, nil, inner))
}

func TestConvertMakesOneBatchOfOldMessages(t *testing.T) {
	for magic := range int8(2) {
		for _, codec := range []Codec{None, Gzip, Snappy, LZ4} {
			t.Run(fmt.Sprint(magic, codec), func(t *testing.T) {
				records := numbered(4)
				records[1].Key, records[2].Value, records[3].Value = nil, nil, []byte{}
				var set []byte
				for i, r := range records {
					set = append(set, oldMessage(magic, None, r.Timestamp, r.Key, r.Value)...)
					if magic == 0 {
						records[i].Timestamp = NoTimestamp
					}
				}
				if codec != None {
					set = wrapper(magic, codec, set)
				}
				b, err := Convert(set, permissiveRules())
				if err != nil || b.Codec() != codec || b.MaxTimestamp() != records[3].Timestamp {
					t.Fatalf("got %x, %v", b, err)
				}
				expectRecords(t, b, records)
			})
		}
	}
}

func TestConvertNamesWhatIsWrong(t *testing.T) {
	old, one := oldMessage(0, None, 0, []byte("k"), nil), oldMessage(1, None, testNow, []byte("k"), nil)
	damaged := bytes.Clone(one)
	damaged[magicAt+4] ^= 1
	brokenLZ4 := func(magic int8, inner []byte) []byte {
		frame := new(workspace).compress(LZ4, Levels{}, nil, inner)
		frame[6] = byte(shortXXH32(frame[:6]) >> 8) // over the magic too, as old clients do
		return oldMessage(magic, LZ4, 0, nil, frame)
	}
	for _, c := range []admission{
		{"format 2", build(Builder{}, numbered(1)), nil},
		{"format 0's lz4 header", brokenLZ4(0, old), nil},
		{"that header in format 1", brokenLZ4(1, one), ErrInvalid},
		{"nothing", nil, ErrInvalid},
		{"bad checksum", damaged, ErrCorrupt},
		{"bad inner checksum", wrapper(1, Gzip, damaged), ErrCorrupt},
		{"mixed formats", slices.Concat(old, one), ErrInvalid},
		{"other format inside", wrapper(1, Gzip, old), ErrInvalid},
		{"nested wrappers", wrapper(1, Gzip, wrapper(1, Gzip, one)), ErrInvalid},
		{"empty wrapper", wrapper(1, Gzip, nil), ErrInvalid},
		{"null wrapper", oldMessage(1, Gzip, 0, nil, nil), ErrInvalid},
		{"cut inside a wrapper", wrapper(1, Gzip, slices.Concat(one, one[:20])), ErrInvalid},
		{"bytes after the value", sealMessage(append(bytes.Clone(one), 0)), ErrInvalid},
		{"zstd", wrapper(1, Zstd, one), ErrCodec},
		{"no key", oldMessage(1, None, testNow, nil, nil), ErrInvalid},
		{"from the future", oldMessage(1, None, testNow+1, []byte("k"), nil), ErrTimestamp},
		{"too large", bytes.Repeat(one, 200), ErrTooLarge},
	} {
		t.Run(c.name, func(t *testing.T) {
			rules := permissiveRules()
			rules.RequireKeys, rules.MaxAfter, rules.MaxBytes = true, 0, 1000
			_, err := Convert(c.data, rules)
			expectKind(t, err, c.want)
		})
	}
}

func FuzzConvert(f *testing.F) {
	for magic := range int8(2) {
		one := oldMessage(magic, None, testNow, []byte("key"), []byte("value"))
		f.Add(slices.Concat(one, one))
		for _, codec := range []Codec{Gzip, Snappy, LZ4} {
			f.Add(wrapper(magic, codec, one))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		data = bytes.Clone(data)
		for entry, rest, _ := nextEntry(data); entry != nil; entry, rest, _ = nextEntry(rest) {
			sealMessage(entry)
		}
		if b, err := Convert(data, permissiveRules()); err == nil {
			checkAdmitted(t, b)
		}
	})
}
