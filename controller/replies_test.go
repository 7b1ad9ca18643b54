package controller

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/ottla-dev/ottla/controller/internal/wire"
)

// A recordedCall is a request and its reply as the first release wrote them, with every field set.
type recordedCall struct {
	Kind           wire.Kind
	Request, Reply json.RawMessage
}

// retiredField is in the first release's heartbeats, and is now skipped: the controller sees for
// itself that a broker has stopped applying metadata.
const retiredField = `,"Stalled":true`

// A call may gain fields. One that loses or renames a field can no longer talk to the first release.
func TestCallsAtLevel1KeepEveryFieldOfTheFirstRelease(t *testing.T) {
	file, err := os.Open("testdata/calls_level1.json")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	recorded := map[wire.Kind]recordedCall{}
	for calls := json.NewDecoder(file); calls.More(); {
		var c recordedCall
		if err := calls.Decode(&c); err != nil {
			t.Fatal(err)
		}
		recorded[c.Kind] = c
	}
	checkRoundTrip[registerBrokerCall](t, recorded)
	checkRoundTrip[registerControllerCall](t, recorded)
	checkRoundTrip[heartbeatCall](t, recorded)
	checkRoundTrip[alterPartitionCall](t, recorded)
	checkRoundTrip[resignCall](t, recorded)
	checkRoundTrip[reinstateCall](t, recorded)
	checkRoundTrip[producerIDsCall](t, recorded)
	checkRoundTrip[adminCall](t, recorded)
	checkRoundTrip[leaveCall](t, recorded)
	checkRoundTrip[balanceCall](t, recorded)
}

// checkRoundTrip puts this release between two nodes of the first release. It passes one node's request on
// to the other, and the reply back. So both are decoded and encoded once, and must keep every field.
func checkRoundTrip[Call call[Reply], Reply any](t *testing.T, all map[wire.Kind]recordedCall) {
	var blank Call
	recorded := all[blank.kind()]
	if reflect.TypeFor[Reply]().Kind() != reflect.Struct {
		t.Errorf("the reply to %T is no struct, and so cannot gain a field", blank)
	}
	callee := &recordingConn{reply: append([]byte{1, 0}, recorded.Reply...)}
	pool := wire.NewPool(func(context.Context, string) (wire.Conn, error) { return callee, nil })
	method, mux := wire.Method[envelope[Call], Reply](blank.kind()), wire.Mux{}
	method.Handle(mux, func(ctx context.Context, e envelope[Call]) (Reply, error) {
		return method.Call(ctx, pool, "callee", e)
	})
	reply, err := mux.Serve(t.Context(), append([]byte{1, byte(recorded.Kind)}, recorded.Request...))
	if err != nil {
		t.Fatalf("%T: %v", blank, err)
	}
	request := bytes.Replace(recorded.Request, []byte(retiredField), nil, 1)
	for _, pair := range [][2][]byte{{callee.request, request}, {reply, recorded.Reply}} {
		var got, want any
		frame, text := pair[0], pair[1]
		if frame[0] != 1 || json.Unmarshal(frame[2:], &got) != nil || json.Unmarshal(text, &want) != nil ||
			!includes(got, want) {
			t.Errorf("%T: the first release wrote\n%s\nand this one\n%s", blank, text, frame)
		}
	}
}

// includes reports whether two JSON values are equal except for fields that only got has.
func includes(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		object, _ := got.(map[string]any)
		for name := range want {
			if !includes(object[name], want[name]) {
				return false
			}
		}
		return true
	case []any:
		list, _ := got.([]any)
		return slices.EqualFunc(list, want, includes)
	}
	return got == want
}

type recordingConn struct{ request, reply []byte }

func (*recordingConn) Ping(context.Context) error { return nil }
func (*recordingConn) Close() error               { return nil }

func (c *recordingConn) Call(_ context.Context, request []byte) ([]byte, error) {
	c.request = request
	return c.reply, nil
}
