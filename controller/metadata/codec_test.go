package metadata

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/ottla-dev/ottla/controller/internal/metadatapb"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/protocol"
)

// everyRecord is a history that has each kind of record. Add new kinds here.
func everyRecord() []Record {
	return append(level1Records(), &KeepTopic{}, &UndeleteTopic{}, &SetRemoval{})
}

// level1Records has each record of level 1, with every field of that level set. Never change it.
func level1Records() []Record {
	id, settings := protocol.TopicID{0: 0xaa, 15: 0xbb}, map[string]string{"b": "2", "a": ""}
	return []Record{
		&CreateCluster{ClusterID: "cluster", Level: 1},
		&SetLevel{Level: 2},
		&PutBroker{Broker: Broker{
			ID: 300, Epoch: 1 << 40, Incarnation: id, Fenced: true, ShuttingDown: true, Draining: true, Rack: "r",
			Endpoints:   []Endpoint{{Listener: "L", Host: "h", Port: 9092}},
			InterBroker: "h:9092", Directories: [][16]byte{id}, Levels: Levels{Min: 1, Max: 2},
		}},
		&PutController{Controller: Controller{
			ID: 4, Address: "h:9093", IsBroker: true, Levels: Levels{Min: 1, Max: 2},
		}},
		&SetBrokerSettings{ID: AllBrokers, Settings: settings},
		&CreateTopic{Name: "t", ID: id, Settings: settings, Grows: true},
		&UpdateTopic{ID: id, Settings: settings, Grows: true},
		&ReserveProducerIDs{Next: 1000},
		&PutPartition{TopicID: id, Partition: Partition{
			Leader: NoLeader, LeaderEpoch: 5, Epoch: 6, Replicas: []int32{1, 2}, ISR: []int32{3},
			ELR: []int32{4}, LastKnownELR: []int32{5}, Adding: []int32{6}, Removing: []int32{7},
			Offline: []int32{8}, MinISR: 2, Recovering: true, Pinned: true, Move: MoveDrain, Factor: 3,
		}},
		&DeleteTopic{ID: id},
		&RemoveBroker{ID: 300},
		&RemoveController{ID: 4},
		&AddACL{ACL: someACL},
		&RemoveACL{ACL: someACL},
		&SetQuotas{Entity: Entity{User: Named("u"), ClientID: DefaultName()}, Values: map[string]float64{"q": 0.5}},
		&SetGroupSettings{Group: "g", Settings: settings},
		&SetSCRAMCredential{User: "u", Mechanism: SCRAMSHA512, Credential: SCRAMCredential{4096, "s", "k", "l"}},
	}
}

// imageWithATopic also has nodes and their settings.
func imageWithATopic(t testing.TB) *Image { return apply(t, Empty(), level1Records()[:9]...) }

// fullImage holds something of everything that level 1 has.
func fullImage(t testing.TB, level format.Level) *Image {
	r := level1Records()
	first := &CreateCluster{ClusterID: "cluster", Level: level}
	return apply(t, Empty(), slices.Concat([]Record{first}, r[2:9], r[12:13], r[14:])...)
}

func levels() []format.Level { return []format.Level{format.Level1, format.Level2} }

func encode(t testing.TB, level format.Level, records ...Record) []byte {
	t.Helper()
	entry, err := Encode(level, records)
	if err != nil {
		t.Fatal(err)
	}
	return entry
}

func TestEveryRecordHasEachKindOfTheSchema(t *testing.T) {
	kinds := (&metadatapb.Record{}).ProtoReflect().Descriptor().Fields()
	for i := range kinds.Len() {
		isOfKind := func(r Record) bool { return r.toProto().ProtoReflect().Has(kinds.Get(i)) }
		if !slices.ContainsFunc(everyRecord(), isOfKind) {
			t.Errorf("everyRecord has no %s", kinds.Get(i).Name())
		}
	}
}

// At level 1 a field may also be refused. It must never be dropped.
func TestEveryFieldOfEveryRecordSurvivesEncoding(t *testing.T) {
	for _, level := range levels() {
		for _, blank := range everyRecord() {
			for field, want := range testkit.OneFieldSet(blank) {
				entry, err := Encode(level, []Record{want})
				if level == format.Level1 && errors.Is(err, kerr.UnsupportedVersion) {
					continue
				}
				if got, err := Decode(entry); err != nil || !reflect.DeepEqual(got, []Record{want}) {
					t.Errorf("level %d loses %s: got %+v, %v", level, field, got, err)
				}
			}
		}
	}
}

// A laterRecord has no encoding at level 1, and a laterField has one that leaves something out.
type (
	laterRecord struct{ Record }
	laterField  struct{ CreateTopic }
)

func (r *laterField) code(c *codec) { (&CreateTopic{Name: r.Name}).code(c) }

func TestLevel1RefusesWhatItCannotHold(t *testing.T) {
	for _, r := range []Record{laterRecord{&SetLevel{}}, &laterField{CreateTopic{Grows: true}}} {
		_, err := Encode(format.Level1, []Record{r})
		if err == nil || !strings.Contains(err.Error(), "ottla cluster upgrade") {
			t.Errorf("%T: %v", r, err)
		}
	}
	encode(t, format.Level1, &laterField{CreateTopic{Name: "the field is not set"}})
}

func stored(t *testing.T, name string) []byte {
	text, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	data, err := hex.DecodeString(strings.Join(strings.Fields(string(text)), ""))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// The files are what clusters have on their disks, and the first release wrote those of level 1.
// Add to them; never change them.
func TestTheStoredFormatsStayTheSame(t *testing.T) {
	for _, level := range levels() {
		entry := stored(t, fmt.Sprintf("entry_level%d.hex", level))
		if got := encode(t, level, level1Records()...); !bytes.Equal(got, entry) {
			t.Errorf("the entry of level %d is now %x", level, got)
		}
		if got, err := Decode(entry); err != nil || !reflect.DeepEqual(got, level1Records()) {
			t.Errorf("the entry of level %d reads as %+v, %v", level, got, err)
		}
		snapshot := stored(t, fmt.Sprintf("snapshot_level%d.hex", level))
		if got := fullImage(t, level).Snapshot(); !bytes.Equal(got, snapshot) {
			t.Errorf("the snapshot of level %d is now %x", level, got)
		}
	}
}

func TestAnUnknownFieldIsSkipped(t *testing.T) {
	want := &RemoveBroker{ID: 7}
	message := want.toProto()
	later := protowire.AppendVarint(protowire.AppendTag(nil, 100, protowire.VarintType), 1)
	message.GetRemoveBroker().ProtoReflect().SetUnknown(later)
	body, _ := proto.Marshal(&metadatapb.Entry{Records: []*metadatapb.Record{message}})
	got, err := Decode(append([]byte{entryLevel2}, body...))
	if err != nil || !reflect.DeepEqual(got, []Record{want}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestEqualSeesEveryFieldOfAPartition(t *testing.T) {
	full := everyRecord()[8].(*PutPartition).Partition
	full.FinalEnd, full.Awaited = &LogEnd{}, []LogHome{{}} // level 1 lacks these three
	full.SyncRequested = true
	for field := range reflect.TypeFor[Partition]().Fields() {
		other := full
		reflect.ValueOf(&other).Elem().FieldByName(field.Name).SetZero()
		if other.Equal(&full) {
			t.Errorf("Equal ignores %s", field.Name)
		}
	}
}

func TestNewerDataStopsReplay(t *testing.T) {
	for name, entry := range map[string][]byte{
		"version":         {entryLevel2 + 1},
		"kind of level 1": append(encode(t, format.Level1, level1Records()...), 200),
		// This is one record whose field 100 is set.
		"kind of level 2": append(encode(t, format.Level2, everyRecord()...), 0x0a, 3, 0xa2, 0x06, 0),
	} {
		if records, err := Decode(entry); !errors.Is(err, ErrNewer) || records != nil {
			t.Errorf("a newer %s: %d records, %v", name, len(records), err)
		}
	}
	snapshot := fullImage(t, format.MaxLevel).Snapshot()
	snapshot[0]++
	if _, err := Restore(sealed(snapshot[:len(snapshot)-4])); !errors.Is(err, ErrNewer) {
		t.Errorf("a newer snapshot: %v", err)
	}
}

func sealed(body []byte) []byte {
	return binary.BigEndian.AppendUint32(slices.Clip(body), checksum(body))
}

func TestDamageIsDetected(t *testing.T) {
	for _, level := range levels() {
		for _, r := range level1Records() {
			entry := encode(t, level, r)
			for size := 2; size < len(entry); size++ {
				if _, err := Decode(entry[:size]); !errors.Is(err, errDamaged) {
					t.Errorf("%d bytes of a %T at level %d: %v", size, r, level, err)
				}
			}
		}
	}
	snapshot := fullImage(t, format.MaxLevel).Snapshot()
	for i := range snapshot {
		flipped := slices.Clone(snapshot)
		flipped[i] ^= 0x10
		for _, damaged := range [][]byte{flipped, snapshot[:i]} {
			if _, err := Restore(damaged); !errors.Is(err, errDamaged) {
				t.Errorf("a snapshot damaged at %d: %v", i, err)
			}
		}
	}
}

func TestASnapshotRestoresEverything(t *testing.T) {
	for _, want := range []*Image{Empty(), fullImage(t, format.Level1), fullImage(t, format.Level2)} {
		got, err := Restore(want.Snapshot())
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v, want %+v", got, err, want)
		}
	}
}

// FuzzDecode demands that whatever decodes and applies also survives a snapshot.
func FuzzDecode(f *testing.F) {
	for _, level := range levels() {
		for n := range level1Records() {
			f.Add(encode(f, level, level1Records()[:n+1]...))
		}
	}
	f.Fuzz(func(t *testing.T, entry []byte) {
		records, err := Decode(entry)
		if err != nil {
			return
		}
		again, err := Decode(encode(t, format.MaxLevel, records...))
		if err != nil || !reflect.DeepEqual(again, records) {
			t.Fatalf("%+v came back as %+v, %v", records, again, err)
		}
		image, err := Empty().Apply(7, records)
		if err != nil {
			return
		}
		restored, err := Restore(image.Snapshot())
		if err != nil || !bytes.Equal(restored.Snapshot(), image.Snapshot()) {
			t.Fatalf("the snapshot of %+v does not restore: %v", records, err)
		}
	})
}

func FuzzRestore(f *testing.F) {
	for _, level := range levels() {
		snapshot := fullImage(f, level).Snapshot()
		f.Add(snapshot[:len(snapshot)-4])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		if image, err := Restore(sealed(body)); (image == nil) == (err == nil) {
			t.Fatalf("%v, %v", image, err)
		}
	})
}
