package protocol

import (
	"bytes"
	"cmp"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func produceRequest(version int16) *kmsg.ProduceRequest {
	req := &kmsg.ProduceRequest{Version: version, TransactionID: new("tx"), Acks: -1, TimeoutMillis: 9}
	req.Topics = []kmsg.ProduceRequestTopic{
		{Topic: "a", TopicID: [16]byte{1}, Partitions: []kmsg.ProduceRequestTopicPartition{
			{Partition: 3, Records: bytes.Repeat([]byte("x"), 300)}, {Partition: 4}, {Partition: 5, Records: []byte{}},
		}},
		{Topic: "empty", TopicID: [16]byte{2}},
		{Topic: "b", TopicID: [16]byte{3}, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: []byte("y")}}},
	}
	req.UnknownTags.Set(5, []byte("request"))
	req.Topics[0].UnknownTags.Set(6, []byte("topic"))
	req.Topics[0].Partitions[0].UnknownTags.Set(7, []byte("partition"))
	return req
}

// agree fails unless got says what kmsg decoded.
func agree(t *testing.T, got *Produce, want *kmsg.ProduceRequest) {
	t.Helper()
	if got.Acks != want.Acks || got.TimeoutMillis != want.TimeoutMillis ||
		got.TransactionalID != *cmp.Or(want.TransactionID, new("")) || len(got.Topics) != len(want.Topics) {
		t.Fatalf("v%d: got %+v, kmsg %+v", want.Version, got, want)
	}
	partitions := got.Partitions
	for i, topic := range want.Topics {
		if got.Topics[i] != (ProduceTopic{Name: topic.Topic, ID: topic.TopicID, Count: len(topic.Partitions)}) {
			t.Fatalf("v%d: topic %+v, kmsg %+v", want.Version, got.Topics[i], topic)
		}
		for _, p := range topic.Partitions {
			if partitions[0].Partition != p.Partition || !bytes.Equal(partitions[0].Records, p.Records) {
				t.Fatalf("v%d: partition %+v, kmsg %+v", want.Version, partitions[0], p)
			}
			partitions = partitions[1:]
		}
	}
}

func TestProduceDecodesAsKmsgDoesAtEveryVersion(t *testing.T) {
	var got Produce // reused, as on a connection
	for version := range new(kmsg.ProduceRequest).MaxVersion() + 1 {
		body := produceRequest(version).AppendTo(nil)
		want := &kmsg.ProduceRequest{Version: version}
		if err := want.ReadFrom(body); err != nil {
			t.Fatal(err)
		}
		if err := got.Decode(body, version); err != nil {
			t.Fatalf("v%d: %v", version, err)
		}
		agree(t, &got, want)
		for cut := range len(body) {
			if got.Decode(body[:cut], version) == nil {
				t.Fatalf("v%d: accepted the first %d of %d bytes", version, cut, len(body))
			}
		}
	}
}

func TestASteadyProducerCostsNoAllocationToDecode(t *testing.T) {
	body := produceRequest(9).AppendTo(nil)
	var p Produce
	if allocations := testing.AllocsPerRun(10, func() { _ = p.Decode(body, 9) }); allocations != 0 {
		t.Fatalf("%v allocations", allocations)
	}
}

func TestAProduceWithTooManyItemsIsRefused(t *testing.T) {
	for name, topics := range map[string][]kmsg.ProduceRequestTopic{
		"topics":     make([]kmsg.ProduceRequestTopic, maxProduceItems+1),
		"partitions": {{Partitions: make([]kmsg.ProduceRequestTopicPartition, maxProduceItems+1)}},
	} {
		req := kmsg.ProduceRequest{Version: 9, Topics: topics}
		if new(Produce).Decode(req.AppendTo(nil), 9) == nil {
			t.Errorf("too many %s were accepted", name)
		}
	}
}

func FuzzProduce(f *testing.F) {
	for _, version := range []int16{0, 3, 9, 13} {
		f.Add(produceRequest(version).AppendTo(nil), uint8(version))
	}
	f.Fuzz(func(t *testing.T, body []byte, version uint8) {
		var got Produce
		want := &kmsg.ProduceRequest{Version: int16(version % 14)}
		if got.Decode(body, want.Version) == nil && want.ReadFrom(body) == nil {
			agree(t, &got, want)
		}
	})
}
