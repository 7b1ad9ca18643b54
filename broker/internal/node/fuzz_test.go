package node_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/protocol"
)

// anyTopicID stands for the id of the topic t, which differs from run to run.
const anyTopicID = "the id of topic."

// fill gives every list an entry and every name the value t, so that a request gets past its first checks.
func fill(v reflect.Value, name string) {
	switch kind := v.Kind(); {
	case !v.CanSet():
	case v.Type() == reflect.TypeFor[protocol.TopicID]():
		v.Set(reflect.ValueOf(protocol.TopicID([]byte(anyTopicID))))
	case name == "Records":
		v.SetBytes(replicatest.Batch(1))
	case kind == reflect.String:
		v.SetString("t")
	case kind == reflect.Int32 && (strings.HasSuffix(name, "Millis") || strings.HasSuffix(name, "MaxBytes")):
		v.SetInt(10_000)
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), "")
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), "")
	case kind == reflect.Struct:
		if defaults, ok := v.Addr().Interface().(interface{ Default() }); ok {
			defaults.Default()
		}
		for i := range v.NumField() {
			fill(v.Field(i), v.Type().Field(i).Name)
		}
	}
}

func filledRequest(key, version int16) []byte {
	req := kmsg.RequestForKey(key)
	fill(reflect.ValueOf(req).Elem(), "")
	req.SetVersion(version)
	return kmsg.NewRequestFormatter().AppendRequest(nil, req, 1)[protocol.SizeLength:]
}

// send gives a request a connection and a second, and discards the answer.
func (n lone) send(request []byte) {
	conn, err := n.network.Dial(n.t.Context(), n.Addr())
	if err != nil {
		return // an earlier request has unregistered the broker
	}
	defer conn.Close()
	n.check(conn.SetDeadline(time.Now().Add(time.Second)))
	_, _ = conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(request))), request...))
	_, _ = io.Copy(io.Discard, conn)
}

// FuzzRequestPairs sends two requests to a new node that has a record and both coordinators. So it
// goes deeper than a fuzzer of one shared broker, and each finding repeats by itself.
func FuzzRequestPairs(f *testing.F) {
	for key := range int16(kmsg.MaxKey + 1) {
		if req := kmsg.RequestForKey(key); req != nil {
			f.Add(filledRequest(key, req.MaxVersion()/2), filledRequest(key, req.MaxVersion()))
		}
	}
	const flexible = false
	rebalances := protocol.AppendRequestHeader(nil, protocol.Header{Key: protocol.RebalancesKey}, flexible)
	f.Add(filledRequest(kmsg.JoinGroup.Int16(), 0), append(rebalances[protocol.SizeLength:], 't'))

	f.Fuzz(func(t *testing.T, first, second []byte) {
		testkit.Bubble(t, func(t *testing.T) {
			n := startLone(t, map[string]string{
				"offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1", "ottla.max.partitions": "20",
			})
			for _, topic := range []string{"t", "__consumer_offsets", "__transaction_state"} {
				n.createTopic(topic)
			}
			topic := n.Image().Topic("t")
			p, err := n.Replicas().Partition(topic, 0)
			n.check(err)
			_, err = p.Append(replicatest.Batch(1), replica.AnyEpoch, replica.AcksAll, time.Now())
			n.check(err)

			for _, request := range [][]byte{first, second} {
				n.send(bytes.ReplaceAll(request, []byte(anyTopicID), topic.ID[:]))
			}
			_ = n.Close() // which fails if the broker was unregistered, and hangs if a request does
			if errors := n.errors.String(); strings.Contains(errors, "bug") || strings.Contains(errors, "invalid") {
				t.Fatal(errors)
			}
		})
	})
}
