package protocol

import (
	"errors"
	"math/rand/v2"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// scramble gives every field a random value, and lists up to three entries.
func scramble(v reflect.Value, random *rand.Rand) {
	switch kind := v.Kind(); {
	case !v.CanSet():
	case kind == reflect.Pointer && random.IntN(4) == 0:
		v.SetZero()
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		scramble(v.Elem(), random)
	case kind == reflect.Slice:
		n := random.IntN(4)
		v.Set(reflect.MakeSlice(v.Type(), n, n))
		for i := range n {
			scramble(v.Index(i), random)
		}
	case kind == reflect.Struct:
		for i := range v.NumField() {
			scramble(v.Field(i), random)
		}
	case kind == reflect.String:
		v.SetString(strings.Repeat("s", random.IntN(5)))
	case v.CanInt():
		v.SetInt(random.Int64())
	default:
		alterValue(v)
	}
}

func TestALayoutWalksExactlyWhatKmsgWrites(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for key := range int16(kmsg.MaxKey + 1) {
		for version := int16(0); kmsg.RequestForKey(key) != nil && version <= kmsg.RequestForKey(key).MaxVersion(); version++ {
			layout := NewLayout(kmsg.Key(key), version)
			for range 10 {
				req := kmsg.RequestForKey(key)
				scramble(reflect.ValueOf(req).Elem(), random)
				req.SetVersion(version)
				body := req.AppendTo(nil)
				if _, err := layout.Count(body); err != nil {
					t.Errorf("%s v%d: %v", kmsg.NameForKey(key), version, err)
					break
				}
				if _, err := layout.Count(body[:max(len(body)-1, 0)]); err == nil && len(body) > 0 {
					t.Errorf("%s v%d: the walk ends before the request does", kmsg.NameForKey(key), version)
					break
				}
			}
		}
	}
}

func TestALayoutCountsEntriesAtEveryDepthAndRefusesTooMany(t *testing.T) {
	fetch := func(topics, partitions int) kmsg.Request {
		req, topic := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopic()
		for range partitions {
			topic.Partitions = append(topic.Partitions, kmsg.NewFetchRequestTopicPartition())
		}
		for range topics {
			req.Topics = append(req.Topics, topic)
		}
		req.Version = 12
		return req
	}
	tagged := &kmsg.HeartbeatRequest{Version: 4}
	tagged.UnknownTags.Set(7, make([]byte, maxItems))
	named := func(bytes, partitions int) kmsg.Request {
		return &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{
			{Topic: strings.Repeat("t", bytes), Partitions: make([]int32, partitions)},
			{Topic: "short", Partitions: make([]int32, partitions)},
		}}
	}
	for name, c := range map[string]struct {
		req   kmsg.Request
		items int
		err   error
	}{
		"nested":         {req: fetch(3, 4), items: 3 + 3*4},
		"at the limit":   {req: fetch(maxItems, 0), items: maxItems},
		"one list":       {req: fetch(maxItems+1, 0), err: errTooManyItems},
		"many lists":     {req: fetch(1000, maxItems/1000), err: errTooManyItems},
		"a long name":    {req: named(4<<10, 10), items: 2 + 10*5 + 10},
		"a longer name":  {req: named(maxStringBytes, 10_000), err: errTooManyItems},
		"a long tag":     {req: tagged, err: errTooManyItems},
		"longest string": {req: &kmsg.HeartbeatRequest{Version: 4, Group: strings.Repeat("g", maxStringBytes)}},
	} {
		items, err := NewLayout(kmsg.Key(c.req.Key()), c.req.GetVersion()).Count(c.req.AppendTo(nil))
		if !errors.Is(err, c.err) || err == nil && items != c.items {
			t.Errorf("%s: %d items and %v, want %d and %v", name, items, err, c.items, c.err)
		}
	}
	long := kbin.AppendCompactBytes(nil, make([]byte, maxStringBytes+1)) // kmsg would not write it
	if _, err := NewLayout(kmsg.Heartbeat, 4).Count(long); !errors.Is(err, errLongString) {
		t.Errorf("a long string: %v", err)
	}
}

// FuzzLayout checks that the result of Count bounds what kmsg allocates.
func FuzzLayout(f *testing.F) {
	req := kmsg.NewPtrFetchRequest()
	scramble(reflect.ValueOf(req).Elem(), rand.New(rand.NewPCG(3, 4)))
	req.Version = 17
	f.Add(uint8(req.Key()), uint8(req.Version), req.AppendTo(nil))
	f.Fuzz(func(t *testing.T, key, version uint8, body []byte) {
		req := kmsg.RequestForKey(int16(key))
		if req == nil || int16(version) > req.MaxVersion() {
			return
		}
		items, err := NewLayout(kmsg.Key(key), int16(version)).Count(body)
		if err != nil {
			return
		}
		req.SetVersion(int16(version))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_ = req.ReadFrom(body)
		runtime.ReadMemStats(&after)
		if took := after.TotalAlloc - before.TotalAlloc; took > uint64(1<<20+2*len(body)+512*items) {
			t.Fatalf("%d bytes with %d items took %d to decode", len(body), items, took)
		}
	})
}
