package metadata

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/protocol"
)

// everyRecord is a history that has each kind of record, with every field set.
func everyRecord() []Record {
	id, settings := protocol.TopicID{0: 0xaa, 15: 0xbb}, map[string]string{"b": "2", "a": ""}
	return []Record{
		&Found{ClusterID: "cluster", Level: 1},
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

// fullImage holds something of everything.
func fullImage(t testing.TB) *Image { return apply(t, Empty(), everyRecord()[:9]...) }

func TestEveryRecordSurvivesEncoding(t *testing.T) {
	records := everyRecord()
	for k := range kind(math.MaxUint8) {
		if k.blank() != nil && !slices.ContainsFunc(records, func(r Record) bool { return r.kind() == k }) {
			t.Errorf("everyRecord has no %T", k.blank())
		}
	}
	for _, value := range []any{records[2].(*PutBroker).Broker, records[3].(*PutController).Controller,
		records[8].(*PutPartition).Partition} {
		for field, v := range reflect.ValueOf(value).Fields() {
			if v.IsZero() {
				t.Errorf("everyRecord does not set %T.%s", value, field.Name)
			}
		}
	}
	if got, err := Decode(Encode(records)); err != nil || !reflect.DeepEqual(got, records) {
		t.Errorf("got %+v, %v", got, err)
	}
}

// The files are what clusters have on their disks. Add to them; never change them.
func TestTheStoredFormatsStayTheSame(t *testing.T) {
	for name, got := range map[string][]byte{
		"testdata/entry_v1.hex":    Encode(everyRecord()),
		"testdata/snapshot_v1.hex": fullImage(t).Snapshot(),
	} {
		want, err := os.ReadFile(name)
		if err != nil || hex.EncodeToString(got) != strings.Join(strings.Fields(string(want)), "") {
			t.Errorf("%s: now %x (%v)", name, got, err)
		}
	}
}

func TestEqualSeesEveryFieldOfAPartition(t *testing.T) {
	full := everyRecord()[8].(*PutPartition).Partition
	for field := range reflect.TypeFor[Partition]().Fields() {
		other := full
		if reflect.ValueOf(&other).Elem().FieldByName(field.Name).SetZero(); other.Equal(&full) {
			t.Errorf("Equal ignores %s", field.Name)
		}
	}
}

func TestNewerDataStopsReplay(t *testing.T) {
	for name, entry := range map[string][]byte{
		"version": {entryVersion + 1},
		"kind":    append(Encode(everyRecord()), 200),
	} {
		if records, err := Decode(entry); !errors.Is(err, ErrNewer) || records != nil {
			t.Errorf("a newer %s: %d records, %v", name, len(records), err)
		}
	}
	snapshot := fullImage(t).Snapshot()
	snapshot[0]++
	if _, err := Restore(sealed(snapshot[:len(snapshot)-4])); !errors.Is(err, ErrNewer) {
		t.Errorf("a newer snapshot: %v", err)
	}
}

func sealed(body []byte) []byte {
	return binary.BigEndian.AppendUint32(slices.Clip(body), checksum(body))
}

func TestDamageIsDetected(t *testing.T) {
	for _, r := range everyRecord() {
		entry := Encode([]Record{r})
		for size := 2; size < len(entry); size++ {
			if _, err := Decode(entry[:size]); !errors.Is(err, errDamaged) {
				t.Errorf("%d bytes of a %T: %v", size, r, err)
			}
		}
	}
	snapshot := fullImage(t).Snapshot()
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
	for _, want := range []*Image{Empty(), fullImage(t)} {
		got, err := Restore(want.Snapshot())
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v, want %+v", got, err, want)
		}
	}
}

// FuzzDecode demands that whatever decodes and applies also survives a snapshot.
func FuzzDecode(f *testing.F) {
	for n := range everyRecord() {
		f.Add(Encode(everyRecord()[:n+1]))
	}
	f.Fuzz(func(t *testing.T, entry []byte) {
		records, err := Decode(entry)
		if err != nil {
			return
		}
		if again, err := Decode(Encode(records)); err != nil || !reflect.DeepEqual(again, records) {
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
	snapshot := fullImage(f).Snapshot()
	f.Add(snapshot[:len(snapshot)-4])
	f.Fuzz(func(t *testing.T, body []byte) {
		if image, err := Restore(sealed(body)); (image == nil) == (err == nil) {
			t.Fatalf("%v, %v", image, err)
		}
	})
}
