package protocol

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type inMemory [][]byte

func (r inMemory) Length(partition int) int                { return len(r[partition]) }
func (r inMemory) Append(dst []byte, partition int) []byte { return append(dst, r[partition]...) }

func randomPartition(r *rand.Rand) kmsg.FetchResponseTopicPartition {
	p := kmsg.NewFetchResponseTopicPartition()
	p.Partition, p.ErrorCode, p.PreferredReadReplica = r.Int32(), int16(r.Int32()), r.Int32()
	p.HighWatermark, p.LastStableOffset, p.LogStartOffset = r.Int64(), r.Int64(), r.Int64()
	p.RecordBatches = append([]byte{}, bytes.Repeat([]byte{byte(r.Int())}, r.IntN(3)*r.IntN(200))...)
	if r.IntN(2) == 0 {
		p.AbortedTransactions = make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, r.IntN(3))
		for i := range p.AbortedTransactions {
			p.AbortedTransactions[i].ProducerID, p.AbortedTransactions[i].FirstOffset = r.Int64(), r.Int64()
		}
	}
	if r.IntN(2) == 0 {
		p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset = r.Int32(), r.Int64()
	}
	if r.IntN(2) == 0 {
		p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = r.Int32(), r.Int32()
	}
	if r.IntN(2) == 0 {
		SetOffsetTag(&p.UnknownTags, CompactionTag, r.Int64())
	}
	return p
}

func TestFetchResponsesHaveKmsgsBytesAtEveryVersion(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for version := int16(4); version <= new(kmsg.FetchResponse).MaxVersion(); version++ {
		for range 100 {
			resp := &kmsg.FetchResponse{Version: version, ThrottleMillis: r.Int32(), ErrorCode: 3, SessionID: r.Int32()}
			var records inMemory
			for range r.IntN(3) {
				topic := kmsg.FetchResponseTopic{Topic: "topic", TopicID: [16]byte{9, byte(r.Int())}}
				for range r.IntN(3) {
					p := randomPartition(r)
					topic.Partitions, records = append(topic.Partitions, p), append(records, p.RecordBatches)
				}
				resp.Topics = append(resp.Topics, topic)
			}
			for _, rack := range []*string{nil, new("rack")}[:r.IntN(3)] {
				resp.Brokers = append(resp.Brokers, kmsg.FetchResponseBroker{NodeID: 2, Host: "host", Port: 1, Rack: rack})
			}
			if got, want := AppendFetchResponse(nil, resp, records), resp.AppendTo(nil); !bytes.Equal(got, want) {
				t.Fatalf("v%d:\n got %x\nwant %x", version, got, want)
			}
		}
	}
}

func TestAnOffsetTagThatIsMissingOrMisshapenReadsAsUnknown(t *testing.T) {
	var tags kmsg.Tags
	SetOffsetTag(&tags, 1, 42)
	tags.Set(2, []byte{1})
	for tag, want := range map[uint32]int64{1: 42, 2: -1, 3: -1} {
		if got := OffsetTag(&tags, tag); got != want {
			t.Errorf("tag %d is %d, want %d", tag, got, want)
		}
	}
}
