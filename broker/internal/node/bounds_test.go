package node_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/protocol/record"
)

// Each request here is short, and would cost far more than its size if it were served in full.

func withTopic(t *testing.T, settings map[string]string, test func(*testing.T, lone)) {
	testkit.Bubble(t, func(t *testing.T) {
		n := startLone(t, settings)
		n.createTopic("t")
		test(t, n)
	})
}

// produceRepeated sends one batch many times in one request.
func (n lone) produceRepeated(times int, batch record.Batch) []kmsg.ProduceResponseTopicPartition {
	req := &kmsg.ProduceRequest{Version: 9, Acks: 1, TransactionID: new("id"), Topics: []kmsg.ProduceRequestTopic{
		{Topic: "t", Partitions: slices.Repeat([]kmsg.ProduceRequestTopicPartition{{Records: batch}}, times)},
	}}
	return n.ask(req).(*kmsg.ProduceResponse).Topics[0].Partitions
}

func countTimedOut(results []kmsg.ProduceResponseTopicPartition) int {
	return len(slices.DeleteFunc(results, func(r kmsg.ProduceResponseTopicPartition) bool {
		return r.ErrorCode != kerr.RequestTimedOut.Code
	}))
}

func TestAReplyNamesAThousandRejectedRecordsAtMost(t *testing.T) {
	withTopic(t, nil, func(t *testing.T, n lone) {
		builder := record.Builder{Codec: record.Zstd}
		for range 300 {
			builder.Add(time.Now().Add(2*time.Hour).UnixMilli(), nil, nil)
		}
		var listed []int
		for _, result := range n.produceRepeated(5, builder.Build()) {
			listed = append(listed, len(result.ErrorRecords))
			if result.ErrorCode != kerr.InvalidTimestamp.Code {
				t.Errorf("a batch got %v", kerr.ErrorForCode(result.ErrorCode))
			}
		}
		if !slices.Equal(listed, []int{300, 300, 300, 100, 0}) {
			t.Errorf("the reply lists %v records", listed)
		}
	})
}

func TestARequestStopsInflatingAfterHalfAMinute(t *testing.T) {
	withTopic(t, nil, func(t *testing.T, n lone) {
		n.disk.Inject(func(op vfs.Op, path string) error {
			if op == vfs.OpWrite && strings.HasSuffix(path, ".log") {
				time.Sleep(4 * time.Second) // the fake clock does not see work
			}
			return nil
		})
		builder := record.Builder{Codec: record.Zstd}
		builder.Add(time.Now().UnixMilli(), nil, nil)
		if refused := countTimedOut(n.produceRepeated(20, builder.Build())); refused != 12 {
			t.Errorf("%d batches were put off, want all but those of 32 s", refused)
		}
	})
}

func TestFewRebuiltBatchesWaitForATransactionsCoordinator(t *testing.T) {
	for codec, want := range map[string]int{"uncompressed": 20, "producer": 0} {
		withTopic(t, map[string]string{"compression.type": codec}, func(t *testing.T, n lone) {
			builder := record.Builder{Codec: record.Zstd, Producer: &record.Producer{ID: 1, Transactional: true}}
			builder.Add(time.Now().UnixMilli(), nil, make([]byte, 1_000_000))
			if refused := countTimedOut(n.produceRepeated(40, builder.Build())); refused < want || refused > 2*want {
				t.Errorf("with compression.type=%s, %d of 40 batches were put off", codec, refused)
			}
		})
	}
}

func TestNoFetchSessionKeepsANameThatNoTopicCanHave(t *testing.T) {
	withTopic(t, nil, func(t *testing.T, n lone) {
		for length, kept := range map[int]bool{249: true, 1000: false} {
			req := kmsg.NewPtrFetchRequest()
			req.Version, req.SessionEpoch = 12, 0
			req.Topics = []kmsg.FetchRequestTopic{
				{Topic: strings.Repeat("n", length), Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}},
			}
			if id := n.ask(req).(*kmsg.FetchResponse).SessionID; (id != 0) != kept {
				t.Errorf("a name of %d bytes got the session %d", length, id)
			}
		}
	})
}

func TestTheOldestListOffsetsListsNoPartitionTwice(t *testing.T) {
	withTopic(t, nil, func(t *testing.T, n lone) {
		req := &kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
			{Topic: "t", Partitions: slices.Repeat([]kmsg.ListOffsetsRequestTopicPartition{{Timestamp: -1, MaxNumOffsets: 9}}, 2)},
		}}
		if second := n.ask(req).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[1]; second.ErrorCode != kerr.InvalidRequest.Code {
			t.Errorf("the repeat got %+v", second)
		}
	})
}
