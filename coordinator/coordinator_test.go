package coordinator

import (
	"iter"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/coordinator/internal/shard/shardtest"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/protocol"
)

// topicTable gives every topic two partitions, the internal one included.
type topicTable struct {
	ids     sync.Map
	version atomic.Uint64
}

func (t *topicTable) Version() uint64 { return t.version.Load() }

func (t *topicTable) Level() format.Level { return format.MaxLevel }

func (t *topicTable) Group(string) config.Group {
	return config.Group{SessionTimeout: time.Minute, HeartbeatInterval: time.Second}
}

func (t *topicTable) Names() iter.Seq[string] {
	var names []string
	for name := range t.ids.Range {
		names = append(names, name.(string))
	}
	slices.Sort(names)
	return slices.Values(names)
}

func (t *topicTable) Lookup(name string) (protocol.TopicID, int32, bool) {
	if id, ok := t.ids.Load(name); ok {
		return id.(protocol.TopicID), 2, true
	}
	return protocol.TopicID{}, 0, false
}

func (t *topicTable) Name(id protocol.TopicID) (name string, ok bool) {
	for key, value := range t.ids.Range {
		if value == id {
			return key.(string), true
		}
	}
	return "", false
}

func (t *topicTable) Stored(id protocol.TopicID) (name string, deleted bool) {
	name, _ = t.Name(id)
	return name, false
}

func (*topicTable) LastDeleted(string) (protocol.TopicID, bool) { return protocol.TopicID{}, false }
func (*topicTable) Returning(string) protocol.TopicID           { return protocol.TopicID{} }

// The fixture leads partition 0 of two, which holds the first of these groups.
const here, elsewhere = "b", "a"

func topicID() protocol.TopicID { return protocol.TopicID{1} }

type fixture struct {
	testing.TB
	*Coordinator
	topics *topicTable
	log    *shardtest.Log
}

func newFixture(t testing.TB) *fixture {
	cfg, _, err := config.New(nil)
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{TB: t, topics: &topicTable{}, log: shardtest.NewLog()}
	f.topics.ids.Store(config.OffsetsTopic, protocol.TopicID{9})
	f.topics.ids.Store("t", topicID())
	f.Coordinator = New(Options{Config: cfg, Logger: slog.New(slog.DiscardHandler), Topics: f.topics})
	t.Cleanup(f.Close)
	f.Lead(0, 1, f.log)
	return f
}

func withCoordinator(t *testing.T, test func(*fixture)) {
	testkit.Bubble(t, func(t *testing.T) { test(newFixture(t)) })
}

// wire returns a message as its receiver sees it at the given version.
func wire[M any, P interface {
	*M
	SetVersion(int16)
	AppendTo([]byte) []byte
	ReadFrom([]byte) error
}](f *fixture, version int16, message P) P {
	f.Helper()
	received := P(new(M))
	message.SetVersion(version)
	received.SetVersion(version)
	if err := received.ReadFrom(message.AppendTo(nil)); err != nil {
		f.Fatal(err)
	}
	return received
}

func (f *fixture) wantCode(what string, code int16, want *kerr.Error) {
	f.Helper()
	if got := kerr.TypedErrorForCode(code); got != want {
		f.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestPartitionIsKafkasChoice(t *testing.T) {
	// The answers of Kafka's Utils.abs(key.hashCode()) % 50.
	for key, want := range map[string]int32{
		"":                       0,
		"orders":                 31,
		"console-consumer-12345": 6,
		"polygenelubricants":     0, // the one hash with no absolute value
		"grüße":                  23,
		"team-🦦-billing":         38,
	} {
		if got := PartitionFor(key, 50); got != want {
			t.Errorf("%q goes to partition %d, want %d", key, got, want)
		}
	}
}

// codes sends every request that names a group, and returns each one's error code.
func (f *fixture) codes(id string) map[string]int16 {
	ctx, ids := f.Context(), []string{id}
	return map[string]int16{
		"join":      f.JoinGroup(ctx, Client{}, joinRequest(id, "")).ErrorCode,
		"sync":      f.SyncGroup(ctx, &kmsg.SyncGroupRequest{Group: id}).ErrorCode,
		"heartbeat": f.Heartbeat(ctx, &kmsg.HeartbeatRequest{Group: id}).ErrorCode,
		"leave":     f.LeaveGroup(ctx, &kmsg.LeaveGroupRequest{Group: id}).ErrorCode,
		"consumer heartbeat": f.ConsumerGroupHeartbeat(ctx, Client{},
			subscribeRequest(id, "t")).ErrorCode,
		"describe consumers": f.ConsumerGroupDescribe(ctx,
			&kmsg.ConsumerGroupDescribeRequest{Groups: ids}).Groups[0].ErrorCode,
		"commit":        f.commitOne(9, id, 1),
		"fetch v1":      f.fetchOne(1, id).ErrorCode,
		"fetch v7":      f.fetchOne(7, id).ErrorCode,
		"fetch v10":     f.fetchOne(10, id).ErrorCode,
		"delete offset": f.OffsetDelete(ctx, &kmsg.OffsetDeleteRequest{Group: id}).ErrorCode,
		"describe": f.DescribeGroups(ctx,
			&kmsg.DescribeGroupsRequest{Groups: ids}).Groups[0].ErrorCode,
		"delete": f.DeleteGroups(ctx,
			&kmsg.DeleteGroupsRequest{Groups: ids}).Groups[0].ErrorCode,
	}
}

func TestOtherBrokersGroupsAreRefused(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		for api, code := range f.codes(elsewhere) {
			f.wantCode(api, code, kerr.NotCoordinator)
		}
	})
}

func TestLoadingIsNotMistakenForNothing(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		f.log.Set(shardtest.Faults{Lagging: true})
		f.wantCode("commit", f.commitOne(9, here, 1), kerr.CoordinatorNotAvailable)
		f.wantCode("fetch", f.fetchOne(9, here).ErrorCode, kerr.NotCoordinator)
		f.Lead(0, 2, f.log)
		codes := f.codes(here)
		codes["list"] = f.ListGroups(f.Context(), &kmsg.ListGroupsRequest{}).ErrorCode
		f.wantCode("heartbeat", codes["heartbeat"], nil)
		delete(codes, "heartbeat")
		for api, code := range codes {
			f.wantCode(api, code, kerr.CoordinatorLoadInProgress)
		}
	})
}

func TestTextThatCannotBeStoredIsRefused(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		long := strings.Repeat("x", 1<<15)
		committed := f.OffsetCommit(f.Context(), commitRequest(long, 1))
		f.wantCode("commit", committed.Topics[0].Partitions[0].ErrorCode, kerr.InvalidGroupID)
		for what, test := range map[string]struct {
			change func(*kmsg.JoinGroupRequest)
			want   *kerr.Error
		}{
			"group":    {func(r *kmsg.JoinGroupRequest) { r.Group = long }, kerr.InvalidGroupID},
			"instance": {func(r *kmsg.JoinGroupRequest) { r.InstanceID = &long }, kerr.InvalidRequest},
			"type":     {func(r *kmsg.JoinGroupRequest) { r.ProtocolType = long }, kerr.InvalidRequest},
			"protocol": {func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = long }, kerr.InvalidRequest},
		} {
			req := joinRequest(here, "")
			test.change(req)
			f.wantCode(what, f.JoinGroup(f.Context(), Client{}, req).ErrorCode, test.want)
		}
		joined := f.JoinGroup(f.Context(), Client{ID: long[1:]}, joinRequest(here, ""))
		if joined.ErrorCode != 0 || !storable(joined.MemberID) {
			f.Errorf("code %d and a member id of %d bytes", joined.ErrorCode, len(joined.MemberID))
		}
	})
}
