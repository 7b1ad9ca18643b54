package machine

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group"
	"github.com/ottla-dev/ottla/coordinator/internal/group/offsets"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/protocol/record"
)

func TestLoadsEveryVersionThatKafkaWrote(t *testing.T) {
	for version := range int16(newestValueVersion + 1) {
		offsetKey := kmsg.OffsetCommitKey{Version: version % 2, Group: "g", Topic: "t"}
		groupKey := kmsg.GroupMetadataKey{Version: 2, Group: "g"}
		offset := kmsg.OffsetCommitValue{Version: version, Offset: 42, ExpireTimestamp: -1}
		snapshot := kmsg.GroupMetadataValue{
			Version: version, ProtocolType: "consumer", Generation: 5, Protocol: new("range"), Leader: new("m"),
			Members: []kmsg.GroupMetadataValueMember{{
				MemberID: "m", SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 10_000,
			}},
		}
		d := newDriver(t, quiet)
		d.load(shard.Record{Key: offsetKey.AppendTo(nil), Value: offset.AppendTo(nil)},
			shard.Record{Key: groupKey.AppendTo(nil), Value: snapshot.AppendTo(nil)})
		if err := d.heartbeat(&client{group: "g", memberID: "m", generation: 5}); err != nil {
			t.Errorf("version %d: heartbeat: %v", version, err)
		}
		if got := d.state.Classic.Handover(d.state.Find("g")).Members[0].RebalanceTimeout; got != 10*time.Second {
			t.Errorf("version %d: rebalance timeout %v", version, got)
		}
		if got := d.state.Offsets().Fetch("g", nil, allowUnstable); len(got) != 1 || got[0].Partitions[0].Offset != 42 {
			t.Errorf("version %d: offsets %v", version, got)
		}
	}
}

func TestTombstonesRemoveOnlyTheirOwnKey(t *testing.T) {
	d := newDriver(t, quiet)
	d.load(
		offsets.Record(offsets.Key{Group: "absent", Topic: "t", Partition: 0}, nil),
		offsets.Record(offsets.Key{
			Group: "g", Topic: "t", Partition: 0,
		}, &kmsg.OffsetCommitValue{Offset: 42}),
		offsets.Record(offsets.Key{Group: "g", Topic: "t", Partition: 1}, nil),
		shard.Record{Key: (&kmsg.GroupMetadataKey{Version: groupKeyType, Group: "g"}).AppendTo(nil)},
	)
	if got := d.state.Offsets().Fetch("g", nil, allowUnstable); len(got) != 1 || len(d.state.List()) != 1 {
		t.Errorf("offsets %v in groups %v", got, d.state.List())
	}
}

func TestRefusesRecordsOfNewerVersions(t *testing.T) {
	for name, batch := range map[string]record.Batch{
		"type":             batchOf(shard.Record{Key: []byte{0, 9, 0, 1, 'g'}, Value: []byte{0, 0}}),
		"consumer version": batchOf(shard.Record{Key: []byte{0, 3, 0, 1, 'g'}, Value: []byte{0, 1}}),
		"version":          batchOf(shard.Record{Key: []byte{0, 2, 0, 1, 'g'}, Value: []byte{0, 5}}),
	} {
		if err := newDriver(t, quiet).state.Replay(batch); !errors.Is(err, shard.ErrNewer) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// FuzzReplay checks that a record which loads leaves a state that runs down to nothing.
func FuzzReplay(f *testing.F) {
	w := newWorkload(f, 1)
	for range 200 {
		w.step()
	}
	mixed := newFleet(f, 1)
	for range 150 {
		mixed.step()
	}
	for _, r := range append(w.log, mixed.log...) {
		f.Add(r.Key, r.Value)
	}
	sameID := kmsg.GroupMetadataValue{Members: make([]kmsg.GroupMetadataValueMember, 2)}
	f.Add([]byte{0, 2, 0, 1, 'g'}, sameID.AppendTo(nil))
	f.Fuzz(func(t *testing.T, key, value []byte) {
		d := newDriver(t, quiet)
		if len(key) > 1000 || d.state.Replay(batchOf(shard.Record{Key: key, Value: value})) != nil {
			return
		}
		d.round(d.state.Start)
		d.checkInvariants()
		d.advance(year)
		for _, g := range d.state.List() {
			if g.GroupState != group.Empty {
				t.Errorf("group %q is still %s", g.Group, g.GroupState)
			}
		}
	})
}
