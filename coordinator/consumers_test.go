package coordinator

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/shard/shardtest"
	"github.com/ottla-dev/ottla/protocol"
)

func subscribeRequest(id, regex string) *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: id, MemberID: "m", SubscribedTopicRegex: &regex,
		RebalanceTimeoutMillis: 1000, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
}

// assignedTopics returns the names in an answer, or nil if it has no assignment.
func (f *fixture) assignedTopics(resp *kmsg.ConsumerGroupHeartbeatResponse) (names []string) {
	f.Helper()
	f.wantCode("heartbeat", resp.ErrorCode, nil)
	if resp.Assignment != nil {
		for _, t := range resp.Assignment.Topics {
			name, _ := f.topics.Name(t.TopicID)
			names = append(names, name)
		}
	}
	return names
}

func TestRegexFollowsNewTopicsThatTheMemberMayDescribe(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		client := Client{MayDescribe: func(topic string) bool { return topic != "t-secret" }}
		joined := f.ConsumerGroupHeartbeat(f.Context(), client, subscribeRequest(here, "t.*"))
		if got := f.assignedTopics(joined); !slices.Equal(got, []string{"t"}) {
			f.Errorf("at first: %v", got)
		}
		for i, name := range []string{"t-new", "t-secret", "not-t"} {
			f.topics.ids.Store(name, protocol.TopicID{byte(2 + i)})
		}
		f.topics.version.Add(1)
		next := f.ConsumerGroupHeartbeat(f.Context(), client, &kmsg.ConsumerGroupHeartbeatRequest{
			Version: 1, Group: here, MemberID: "m", MemberEpoch: joined.MemberEpoch, RebalanceTimeoutMillis: -1,
		})
		if got := f.assignedTopics(next); !slices.Equal(got, []string{"t", "t-new"}) {
			f.Errorf("with new topics: %v", got)
		}
	})
}

func TestAssignmentLeavesOnlyOnceReplicated(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		f.log.Set(shardtest.Faults{Lagging: true})
		resp := f.ConsumerGroupHeartbeat(f.Context(), Client{}, subscribeRequest(here, "t"))
		f.wantCode("with a lagging follower", resp.ErrorCode, kerr.CoordinatorNotAvailable)
		if resp.Assignment != nil {
			f.Errorf("got %+v", resp.Assignment)
		}
	})
}

func TestBadRegexIsRefusedBeforeAnythingIsStored(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		for _, regex := range []string{"a)|(b", `(?<=a)b`, strings.Repeat("a", 1<<15), strings.Repeat("[a-z]{1000}", 100)} {
			resp := f.ConsumerGroupHeartbeat(f.Context(), Client{}, subscribeRequest(here, regex))
			f.wantCode(regex[:5], resp.ErrorCode, kerr.InvalidRegularExpression)
		}
		if written := len(f.log.Batches()); written != 0 {
			f.Errorf("%d batches were written", written)
		}
	})
}

func TestRegexMatchesWholeNames(t *testing.T) {
	for regex, want := range map[string][]string{
		"a|ab": {"a", "ab"}, "b": nil, `\Qab`: {"ab"}, "(?i)A.*": {"a", "ab", "abc"}, "^a.$": {"ab"},
	} {
		matches, err := compileSubscription(regex)
		if err != nil {
			t.Fatal(err)
		}
		got := slices.DeleteFunc([]string{"a", "ab", "abc"}, func(name string) bool {
			return !matches(name)
		})
		if !slices.Equal(got, want) {
			t.Errorf("%s matches %v, want %v", regex, got, want)
		}
	}
}

func TestStatsCountGroupsByKind(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		f.commitOne(9, here, 1)
		before := f.GroupStats()
		f.ConsumerGroupHeartbeat(f.Context(), Client{}, subscribeRequest(here, "t"))
		after := f.GroupStats()
		if before.Groups[GroupKind{Type: "classic", State: "Empty"}] != 1 || before.OffsetCommits != 1 ||
			after.Groups[GroupKind{
				Type: "consumer", State: "Stable",
			}] != 1 || after.ConsumerRebalances != 1 {
			f.Errorf("before: %+v\nafter: %+v", before, after)
		}
	})
}
