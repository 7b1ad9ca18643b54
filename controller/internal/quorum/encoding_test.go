package quorum

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/controller/internal/wire"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/testkit"
)

func fullRoster() roster {
	return roster{ClusterID: "c", Lineage: 5, Removed: []int32{3}, Members: []member{
		{Peer{NodeID: 1, RaftID: 11, Address: "h:1", Directory: [16]byte{7}}, voter},
		{Peer{NodeID: 2, RaftID: 22}, learner},
	}}
}

// These bytes are on clusters' disks. The first release wrote those of level 1.
func TestStoredRostersStayTheSame(t *testing.T) {
	level2, _ := hex.DecodeString("02000000460a01631105000000000000001a260a220801110b000000000000001a" +
		"03683a3122100700000000000000000000000000000010011a0d0a0b0802111600000000000000220103")
	for level, stored := range map[format.Level]string{
		format.Level1: "\x01\x00\x00\x00\xc6" + `{"ClusterID":"c","Lineage":5,"Members":[` +
			`{"NodeID":1,"RaftID":11,"Address":"h:1","Directory":[7,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0],"Role":1},` +
			`{"NodeID":2,"RaftID":22,"Address":"","Role":0}],"Removed":[3]}`,
		format.Level2: string(level2),
	} {
		if got := fullRoster().encode(level); string(got) != stored {
			t.Errorf("level %d: now %x", level, got)
		}
		got, rest, err := decodeRoster([]byte(stored + "rest"))
		if err != nil || string(rest) != "rest" || !reflect.DeepEqual(got, fullRoster()) {
			t.Errorf("level %d: read %+v, %q, %v", level, got, rest, err)
		}
	}
}

func TestMessagesAtLevel1AreThoseOfTheFirstRelease(t *testing.T) {
	p := Peer{NodeID: 1, RaftID: 11, Address: "h:1"}
	for want, message := range map[string]any{
		`{"From":PEER,"Lineage":5,"Messages":["bQ=="]}`: raftFrame{
			From: p, Lineage: 5, Messages: [][]byte{[]byte("m")},
		},
		`{"From":PEER,"Lineage":5,"Volunteer":true,"Applied":6,"Term":7,"Leader":8,"Park":true,` +
			`"Entries":true,"Snapshot":true}`: fetchRequest{
			From: p, Lineage: 5, Volunteer: true, Applied: 6, Term: 7, Leader: 8, Park: true,
			Entries: true, Snapshot: true,
		},
		`{"From":PEER,"ClusterID":"c","Lineage":5,"Founders":[1],"HasData":true,"Term":7,"Leader":PEER,` +
			`"Applied":6,"Member":true,"Listed":true,"Trimmed":true,"Snapshot":"cw==",` +
			`"Entries":["ZQ=="]}`: fetchReply{
			From: p, ClusterID: "c", Lineage: 5, Founders: []int32{1}, HasData: true, Term: 7, Leader: p,
			Applied: 6, Member: true, Listed: true, Trimmed: true, Snapshot: []byte("s"),
			Entries: [][]byte{[]byte("e")},
		},
	} {
		want = strings.ReplaceAll(want, "PEER", `{"NodeID":1,"RaftID":11,"Address":"h:1"}`)
		if got, err := json.Marshal(message); err != nil || string(got) != want {
			t.Errorf("got %s, %v, want %s", got, err, want)
		}
	}
}

func TestEveryFieldOfARosterSurvivesProtobuf(t *testing.T) {
	for field, want := range testkit.OneFieldSet(&roster{}) {
		got, err := rosterFromProto(want.encode(format.Level2)[rosterHeaderBytes:])
		if err != nil || !reflect.DeepEqual(&got, want) {
			t.Errorf("%s: got %+v, %v", field, got, err)
		}
	}
}

func protobufMessages() []wire.Protobuf { return []wire.Protobuf{&raftFrame{}, &fetchReply{}} }

// reencode returns what a receiver makes of message.
func reencode(t *testing.T, message wire.Protobuf) wire.Protobuf {
	received := reflect.New(reflect.TypeOf(message).Elem()).Interface().(wire.Protobuf)
	data, err := message.AppendBinary(nil)
	if err == nil {
		err = received.UnmarshalBinary(data)
	}
	if err != nil {
		t.Errorf("%+v: %v", message, err)
	}
	return received
}

func TestEveryFieldOfAMessageSurvivesProtobuf(t *testing.T) {
	for _, blank := range protobufMessages() {
		for field, want := range testkit.OneFieldSet(blank) {
			if got := reencode(t, want); !reflect.DeepEqual(got, want) {
				t.Errorf("%s: got %+v", field, got)
			}
		}
	}
}

func FuzzProtobufMessages(f *testing.F) {
	for _, blank := range protobufMessages() {
		for _, message := range testkit.OneFieldSet(blank) {
			data, _ := message.AppendBinary(nil)
			f.Add(data)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, message := range protobufMessages() {
			if message.UnmarshalBinary(data) != nil {
				continue
			}
			// An empty list and none print alike.
			if again := reencode(t, message); fmt.Sprint(again) != fmt.Sprint(message) {
				t.Errorf("%+v came back as %+v", message, again)
			}
		}
	})
}

func FuzzDecodeRoster(f *testing.F) {
	f.Add(append(fullRoster().encode(format.Level1), "rest"...))
	f.Add(append(fullRoster().encode(format.Level2), "rest"...))
	f.Add([]byte{rosterProtobuf + 1})
	f.Fuzz(func(t *testing.T, data []byte) {
		r, _, err := decodeRoster(data)
		if err != nil {
			return
		}
		again, rest, err := decodeRoster(r.encode(format.Level2))
		if err != nil || len(rest) > 0 || data[0] > rosterProtobuf || fmt.Sprint(again) != fmt.Sprint(r) {
			t.Errorf("%+v came back as %+v, %v", r, again, err)
		}
	})
}
