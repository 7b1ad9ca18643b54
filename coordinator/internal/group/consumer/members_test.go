package consumer

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/coordinator/internal/group"
	"github.com/ottla-dev/ottla/coordinator/internal/group/classic"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/protocol"
)

// oneTopic is metadata in which only "t" exists.
type oneTopic struct{}

func (oneTopic) Lookup(name string) (protocol.TopicID, int32, bool) {
	return protocol.TopicID{1}, 1, name == "t"
}
func (oneTopic) Name(protocol.TopicID) (string, bool)        { return "t", true }
func (oneTopic) Stored(protocol.TopicID) (string, bool)      { return "t", false }
func (oneTopic) LastDeleted(string) (protocol.TopicID, bool) { return protocol.TopicID{}, false }
func (oneTopic) Returning(string) protocol.TopicID           { return protocol.TopicID{} }
func (oneTopic) Version() uint64                             { return 1 }
func (oneTopic) Group(string) config.Group                   { return config.Group{} }

func TestSubscriptionsAreBounded(t *testing.T) {
	var env shard.Env
	env.Begin(shard.Round{MaxBatchBytes: 1 << 20})
	state := group.New(&env, slog.New(slog.DiscardHandler), group.Settings{MaxGroups: 1}, oneTopic{},
		new(group.Counters))
	classics := classic.New(state, classic.Settings{}, new(atomic.Int64))
	s := New(state, classics, config.ConsumerGroups{MaxSize: 10, Assignors: []string{"uniform"}},
		new(atomic.Int64))
	state.Register(s, classics)
	send := func(req *kmsg.ConsumerGroupHeartbeatRequest) error {
		_, err := s.heartbeat(Heartbeat{
			ConsumerGroupHeartbeatRequest: req, Match: &Match{Regex: ".", Visible: []string{"t"}},
		})
		return err
	}
	if err := send(&kmsg.ConsumerGroupHeartbeatRequest{Group: "g", MemberID: "first"}); err != nil {
		t.Fatal(err)
	}
	c := s.Live("g")
	c.bytes = maxConsumerGroupBytes - 10 // as if it had that many members
	for what, req := range map[string]*kmsg.ConsumerGroupHeartbeatRequest{
		"another member": {Group: "g", MemberID: "second"},
		"another topic":  {Group: "g", MemberID: "first", SubscribedTopicNames: []string{"t"}},
		"a pattern":      {Group: "g", MemberID: "first", SubscribedTopicRegex: new(".")},
	} {
		if err := send(req); !errors.Is(err, kerr.GroupMaxSizeReached) || c.bytes > maxConsumerGroupBytes {
			t.Errorf("%s: got %v with %d bytes", what, err, c.bytes)
		}
	}
}
