package catalog

import (
	"encoding/hex"
	"errors"
	"maps"
	"reflect"
	"testing"

	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol"
)

var (
	orders = log.ID{Topic: "orders", TopicID: protocol.TopicID{1, 15: 2}, Partition: 3}
	z      = log.ID{Topic: "z", TopicID: protocol.TopicID{4}, Partition: 5}
)

// The payloads of a catalog of epoch 7 with both logs, and of amendments that add orders and remove
// z. Those of version 1 come from the first release's encoder.
const (
	ordersV1     = "01000000000000000000000000000002" + "00000003" + "000000066f7264657273"
	zV1          = "04000000000000000000000000000000" + "00000005" + "000000017a"
	catalogV1    = "0000000000000007" + ordersV1 + zV1
	amendmentsV1 = "01" + ordersV1 + "00" + zV1

	ordersV2     = "1c" + "0a1001000000000000000000000000000002" + "1003" + "1a066f7264657273"
	zV2          = "17" + "0a1004000000000000000000000000000000" + "1005" + "1a017a"
	catalogV2    = "0807" + "12" + ordersV2 + "12" + zV2
	amendmentsV2 = "0a" + ordersV2 + "12" + zV2
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func unhex(t testing.TB, text string) []byte {
	data, err := hex.DecodeString(text)
	must(t, err)
	return data
}

func TestEachLevelWritesAndReadsItsOwnBytes(t *testing.T) {
	for _, c := range []struct {
		level, readAs       format.Level
		catalog, amendments string
	}{{0, 1, catalogV1, amendmentsV1}, {1, 1, catalogV1, amendmentsV1}, {2, 2, catalogV2, amendmentsV2}} {
		fsys := vfs.NewMem(1).Mount()
		must(t, Catalog{CleanEpoch: 7, Logs: []log.ID{orders, z}}.Write(fsys, "/", c.level))
		must(t, Amendments{orders: true, z: false}.Write(fsys, "/", c.level))
		for name, golden := range map[string]string{File: c.catalog, AmendmentsFile: c.amendments} {
			version, payload, err := vfs.ReadVersioned(fsys, "/"+name, version2)
			if err != nil || version != uint16(c.readAs) || hex.EncodeToString(payload) != golden {
				t.Errorf("level %d wrote version %d of %s: %x, %v", c.level, version, name, payload, err)
			}
		}
		got, level, err := Read(fsys, "/")
		if err != nil || level != c.readAs || !reflect.DeepEqual(got, Catalog{7, []log.ID{orders}}) {
			t.Errorf("level %d read %+v at level %d, %v", c.level, got, level, err)
		}
	}
}

func TestEpochZeroIsToldFromAnUncleanStop(t *testing.T) {
	for _, epoch := range []int64{0, Unclean} {
		fsys := vfs.NewMem(1).Mount()
		must(t, Catalog{CleanEpoch: epoch}.Write(fsys, "/", format.Level2))
		if got, _, err := Read(fsys, "/"); err != nil || got.CleanEpoch != epoch {
			t.Errorf("epoch %d comes back as %d, %v", epoch, got.CleanEpoch, err)
		}
	}
}

func TestVersion2CanGainAFieldButNotLoseATopicID(t *testing.T) {
	const field1000, logWithoutID = "c03e01", "1200"
	for more, want := range map[string]error{field1000: nil, logWithoutID: vfs.ErrDamaged} {
		fsys := vfs.NewMem(1).Mount()
		must(t, vfs.WriteVersioned(fsys, "/"+File, version2, unhex(t, catalogV2+more)))
		if got, _, err := Read(fsys, "/"); !errors.Is(err, want) || (err == nil && len(got.Logs) != 2) {
			t.Errorf("with %s: got %+v, %v", more, got, err)
		}
	}
}

func FuzzCatalogV1(f *testing.F)    { fuzzCatalog(f, catalogV1, decodeCatalogV1) }
func FuzzCatalogV2(f *testing.F)    { fuzzCatalog(f, catalogV2, decodeCatalogV2) }
func FuzzAmendmentsV1(f *testing.F) { fuzzAmendments(f, amendmentsV1, decodeAmendmentsV1) }
func FuzzAmendmentsV2(f *testing.F) { fuzzAmendments(f, amendmentsV2, decodeAmendmentsV2) }

// fuzzCatalog demands that whatever is accepted survives being written at either level.
func fuzzCatalog(f *testing.F, seed string, decode func([]byte) (Catalog, bool)) {
	f.Add(unhex(f, seed))
	f.Fuzz(func(t *testing.T, payload []byte) {
		c, ok := decode(payload)
		if !ok {
			return
		}
		v2, err := encodeCatalogV2(c)
		must(t, err)
		fromV1, _ := decodeCatalogV1(encodeCatalogV1(c))
		fromV2, _ := decodeCatalogV2(v2)
		if !reflect.DeepEqual(fromV1, c) || !reflect.DeepEqual(fromV2, c) {
			t.Fatalf("%+v comes back as %+v and as %+v", c, fromV1, fromV2)
		}
	})
}

func fuzzAmendments(f *testing.F, seed string, decode func([]byte) (Amendments, bool)) {
	f.Add(unhex(f, seed))
	f.Fuzz(func(t *testing.T, payload []byte) {
		a, ok := decode(payload)
		if !ok {
			return
		}
		v2, err := encodeAmendmentsV2(a)
		must(t, err)
		fromV1, _ := decodeAmendmentsV1(encodeAmendmentsV1(a))
		fromV2, _ := decodeAmendmentsV2(v2)
		if !maps.Equal(fromV1, a) || !maps.Equal(fromV2, a) {
			t.Fatalf("%+v comes back as %+v and as %+v", a, fromV1, fromV2)
		}
	})
}
