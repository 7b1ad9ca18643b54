package coordinator

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/protocol"
)

// commitRequest commits partition 0 of topic t from outside the group.
func commitRequest(id string, offset int64) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{
		Group: id, Generation: -1, RetentionTimeMillis: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{
			Topic: "t", TopicID: topicID(),
			Partitions: []kmsg.OffsetCommitRequestTopicPartition{{
				Offset: offset, Timestamp: -1, LeaderEpoch: 3, Metadata: new("note"),
			}},
		}},
	}
}

func (f *fixture) commitOne(version int16, id string, offset int64) int16 {
	req := wire(f, version, commitRequest(id, offset))
	return f.OffsetCommit(f.Context(), req).Topics[0].Partitions[0].ErrorCode
}

// fetchOne asks for partition 0 of topic t. An error of the whole group is returned in its place.
func (f *fixture) fetchOne(version int16, id string) kmsg.OffsetFetchResponseTopicPartition {
	resp := wire(f, version, f.OffsetFetch(f.Context(), wire(f, version, &kmsg.OffsetFetchRequest{
		Group: id, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: []int32{0}}},
		Groups: []kmsg.OffsetFetchRequestGroup{{Group: id, Topics: []kmsg.OffsetFetchRequestGroupTopic{{
			Topic: "t", TopicID: topicID(), Partitions: []int32{0},
		}}}},
	})))
	switch {
	case resp.ErrorCode != 0:
		return kmsg.OffsetFetchResponseTopicPartition{ErrorCode: resp.ErrorCode}
	case version < 8:
		return resp.Topics[0].Partitions[0]
	case resp.Groups[0].ErrorCode != 0:
		return kmsg.OffsetFetchResponseTopicPartition{ErrorCode: resp.Groups[0].ErrorCode}
	}
	return kmsg.OffsetFetchResponseTopicPartition(resp.Groups[0].Topics[0].Partitions[0])
}

func TestEveryFetchVersionReadsEveryCommitVersion(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		for version := range int16(11) {
			got := f.fetchOne(version, here)
			if got.Offset != -1 || got.LeaderEpoch != -1 || *got.Metadata != "" || got.ErrorCode != 0 {
				f.Errorf("fetch v%d before any commit: %+v", version, got)
			}
		}
		for commit := range int16(11) {
			f.wantCode("commit", f.commitOne(commit, here, int64(commit)), nil)
			f.Lead(0, int32(2+commit), f.log)
			for fetch := range int16(11) {
				wantEpoch := int32(-1)
				if commit >= 6 && fetch >= 5 {
					wantEpoch = 3
				}
				got := f.fetchOne(fetch, here)
				if got.Offset != int64(commit) || got.LeaderEpoch != wantEpoch || *got.Metadata != "note" {
					f.Errorf("commit v%d, fetch v%d: %+v", commit, fetch, got)
				}
			}
		}
	})
}

func TestCommitChecksEachPartition(t *testing.T) {
	const noPartition, noTopicID, tooLarge, illegalGeneration, noGroup = 3, 100, 12, 22, 69
	for _, test := range []struct {
		version    int16
		generation int32
		want       []int16
	}{
		{9, -1, []int16{0, noPartition, tooLarge, noPartition}},
		{10, -1, []int16{0, noPartition, tooLarge, noTopicID}},
		{8, 1, []int16{illegalGeneration, noPartition, illegalGeneration, noPartition}},
		{9, 1, []int16{noGroup, noPartition, noGroup, noPartition}},
	} {
		withCoordinator(t, func(f *fixture) {
			req := commitRequest(here, 1)
			req.Generation = test.generation
			req.Topics[0].Partitions = []kmsg.OffsetCommitRequestTopicPartition{
				{Partition: 0, Metadata: new(strings.Repeat("é", 4096))},
				{Partition: 2},
				{Partition: 1, Metadata: new(strings.Repeat("x", 4097))},
			}
			req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{
				Topic: "absent", TopicID: protocol.TopicID{7}, Partitions: req.Topics[0].Partitions[:1],
			})
			var got []int16
			for _, topic := range f.OffsetCommit(f.Context(), wire(f, test.version, req)).Topics {
				for _, p := range topic.Partitions {
					got = append(got, p.ErrorCode)
				}
			}
			if !slices.Equal(got, test.want) {
				f.Errorf("%+v: got %v", test, got)
			}
		})
	}
}

func TestFetchTellsAllTopicsFromNone(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		f.commitOne(9, here, 1)
		all := f.OffsetFetch(f.Context(), &kmsg.OffsetFetchRequest{Version: 2, Group: here})
		none := f.OffsetFetch(f.Context(), &kmsg.OffsetFetchRequest{
			Version: 2, Group: here, Topics: []kmsg.OffsetFetchRequestTopic{},
		})
		byID := f.OffsetFetch(f.Context(), &kmsg.OffsetFetchRequest{
			Version: 10, Groups: []kmsg.OffsetFetchRequestGroup{{Group: here}},
		})
		if len(all.Topics) != 1 || len(none.Topics) != 0 || byID.Groups[0].Topics[0].TopicID != topicID() {
			f.Errorf("all: %+v\nnone: %+v\nby id: %+v", all, none, byID)
		}
	})
}

func TestRepeatsDoNotMultiplyAFetch(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		asked := kmsg.OffsetFetchRequestGroup{Group: here, Topics: []kmsg.OffsetFetchRequestGroupTopic{{
			Topic: "t", Partitions: []int32{0, 0, 1, 0},
		}}}
		resp := f.OffsetFetch(f.Context(), &kmsg.OffsetFetchRequest{
			Version: 8, Groups: []kmsg.OffsetFetchRequestGroup{asked, asked},
		})
		if len(resp.Groups) != 1 || len(resp.Groups[0].Topics[0].Partitions) != 2 {
			f.Errorf("got %+v", resp.Groups)
		}
	})
}

func TestRecreatedTopicStartsWithoutOffsets(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		req := commitRequest(here, 5)
		req.Version, req.RetentionTimeMillis = 2, 1_000_000 // stored without a topic id
		f.OffsetCommit(f.Context(), req)
		f.topics.ids.Store("t", protocol.TopicID{2})
		f.TopicNamesReleased(map[string]protocol.TopicID{"t": topicID()})
		if got := f.fetchOne(7, here); got.Offset != -1 {
			f.Errorf("the new topic has offset %d", got.Offset)
		}
		f.wantCode("fetch by the old id", f.fetchOne(10, here).ErrorCode, kerr.UnknownTopicID)
	})
}

func BenchmarkConcurrentCommits(b *testing.B) {
	f := newFixture(b)
	b.ReportAllocs()
	b.SetParallelism(16)
	b.RunParallel(func(pb *testing.PB) {
		req := commitRequest(here, 1)
		for pb.Next() {
			if code := f.OffsetCommit(b.Context(), req).Topics[0].Partitions[0].ErrorCode; code != 0 {
				b.Error(kerr.ErrorForCode(code))
			}
		}
	})
	b.ReportMetric(float64(b.N)/float64(len(f.log.Batches())), "commits/append")
}
