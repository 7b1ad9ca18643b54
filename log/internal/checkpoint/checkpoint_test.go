package checkpoint

import (
	"encoding/hex"
	"errors"
	"reflect"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log/internal/cleaner"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol"
)

// example has a different value in every field.
func example() *Checkpoint {
	return &Checkpoint{
		TopicID: protocol.TopicID{1, 15: 2}, Start: 3, HighWatermark: 4,
		Compaction: cleaner.Progress{Cleaned: 5, Tombstone: 6, Horizon: 7, Removed: 2},
		Intent:     Intent{Kind: Swap, Base: 8}, Moves: 9, Remade: 10,
		Segments: []segment.Summary{{
			Base: 11, Next: 12, Size: 13, FirstTimestamp: -1, MaxTimestamp: 15, MaxTimestampOffset: 16,
			Created: 17, Appended: 18, Verified: 19, HasEmpty: true,
			Index:     segment.Extent{Bytes: 20, Checksum: 21},
			TimeIndex: segment.Extent{Bytes: 22, Checksum: 23},
			TxnIndex:  segment.Extent{Bytes: 24, Checksum: 25},
		}},
		Epochs: []EpochStart{{26, 27}}, Unreplicated: []Transaction{{28, 29}},
		DamagedSegments: []int64{30}, Seen: []int64{31}, Producers: []byte{32, 33},
	}
}

// The payloads of the example. That of version 1 comes from the first release's encoder.
const (
	goldenV1 = "01000000000000000000000000000002" + "0000000000000003" + "0000000000000004" +
		"000000000000000500000000000000060000000000000007" + "020000000000000008" + "00000009000000000000000a" +
		"00000001" + "000000000000000b000000000000000c000000000000000d" +
		"ffffffffffffffff000000000000000f0000000000000010" + "000000000000001100000000000000120000000000000013" +
		"01" + "000000000000001400000015" + "000000000000001600000017" + "000000000000001800000019" +
		"000000010000001a000000000000001b" + "00000001000000000000001c000000000000001d" +
		"00000001000000000000001e" + "00000001000000000000001f" + "000000022021"
	goldenV2 = "0a1001000000000000000000000000000002" + "1003" + "1804" + "22080805100618072002" + "2a0408021008" +
		"3009" + "380a" + "422f" + "080b100c180d2001281e30103811401248135001" +
		"5a0708141515000000" + "620708161517000000" + "6a0708181519000000" +
		"4a04081a101b" + "5204081c101d" + "5a011e" + "62022021" + "6a011f"
)

func unhex(t testing.TB, text string) []byte {
	data, err := hex.DecodeString(text)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// A field that is added to a stored struct must be added to the example, and so to the codecs.
func TestTheExampleSetsEveryField(t *testing.T) {
	var check func(name string, v reflect.Value)
	check = func(name string, v reflect.Value) {
		switch {
		case v.IsZero():
			t.Errorf("%s is not set", name)
		case v.Kind() == reflect.Slice:
			check(name, v.Index(0))
		case v.Kind() == reflect.Struct:
			for i := range v.NumField() {
				check(name+"."+v.Type().Field(i).Name, v.Field(i))
			}
		}
	}
	check("Checkpoint", reflect.ValueOf(*example()))
}

func TestEachLevelWritesAndReadsItsOwnBytes(t *testing.T) {
	for _, c := range []struct {
		level, readAs format.Level
		golden        string
	}{{0, 1, goldenV1}, {1, 1, goldenV1}, {2, 2, goldenV2}} {
		fsys := vfs.NewMem(1).Mount()
		if err := example().Write(fsys, "/", c.level); err != nil {
			t.Fatal(err)
		}
		version, payload, err := vfs.ReadVersioned(fsys, "/"+File, version2)
		if err != nil || version != uint16(c.readAs) || hex.EncodeToString(payload) != c.golden {
			t.Errorf("level %d wrote version %d: %x, %v", c.level, version, payload, err)
		}
		want := example()
		if c.readAs == format.Level1 {
			want.Compaction.Removed = 0
		}
		got, level, err := Read(fsys, "/")
		if err != nil || level != c.readAs || !reflect.DeepEqual(got, want) {
			t.Errorf("level %d read %+v at level %d, %v", c.level, got, level, err)
		}
	}
}

func TestVersion2CanGainAField(t *testing.T) {
	payload := protowire.AppendVarint(protowire.AppendTag(unhex(t, goldenV2), 1000, protowire.VarintType), 1)
	if got, ok := decodeV2(payload); !ok || !reflect.DeepEqual(got, example()) {
		t.Errorf("got %+v, %t", got, ok)
	}
}

func TestAPayloadThatCannotBeUsedIsDamage(t *testing.T) {
	for name, c := range map[string]struct {
		version uint16
		payload string
	}{
		"version 1 cut short":     {version1, goldenV1[:len(goldenV1)-2]},
		"version 1 with more":     {version1, goldenV1 + "00"},
		"version 2 cut short":     {version2, goldenV2[:len(goldenV2)-2]},
		"no segments":             {version2, goldenV2[:36]},
		"a short topic id":        {version2, goldenV2 + "0a0101"},
		"an intent of a new kind": {version2, goldenV2 + "2a020803"},
	} {
		fsys := vfs.NewMem(1).Mount()
		if err := vfs.WriteVersioned(fsys, "/"+File, c.version, unhex(t, c.payload)); err != nil {
			t.Fatal(err)
		}
		if _, _, err := Read(fsys, "/"); !errors.Is(err, vfs.ErrDamaged) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzCheckpointV1(f *testing.F) { fuzz(f, goldenV1, decodeV1) }
func FuzzCheckpointV2(f *testing.F) { fuzz(f, goldenV2, decodeV2) }

// fuzz demands that whatever is accepted survives being written at either level.
func fuzz(f *testing.F, seed string, decode func([]byte) (*Checkpoint, bool)) {
	f.Add(unhex(f, seed))
	f.Fuzz(func(t *testing.T, payload []byte) {
		c, ok := decode(payload)
		if !ok {
			return
		}
		c.Compaction.Removed = 0 // only version 2 has it
		v1 := encodeV1(c)
		v2, err := encodeV2(c)
		if err != nil {
			t.Fatal(err)
		}
		fromV1, okV1 := decodeV1(v1)
		fromV2, okV2 := decodeV2(v2)
		if !okV1 || !okV2 || !reflect.DeepEqual(fromV1, fromV2) || fromV1.RecoveryPoint() != c.RecoveryPoint() {
			t.Fatalf("%+v comes back as %+v and as %+v", c, fromV1, fromV2)
		}
	})
}
