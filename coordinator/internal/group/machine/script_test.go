package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group/offsets"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// TestScripts runs the scenarios in testdata/scripts; -rewrite records their output anew.
//
// Most commands name a client first. Client a gets the member ids a1, a2 and so on. Sessions last
// 10s, rebalances 60s and offsets 24h. The output has the answers, the records written and the
// reason for each rebalance.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata/scripts", func(t *testing.T, path string) {
		s := &script{}
		s.reset(t)
		datadriven.RunTest(t, path, func(t *testing.T, data *datadriven.TestData) string {
			s.out.Reset()
			s.data = data
			s.run(t)
			s.checkInvariants()
			return s.out.String()
		})
	})
}

type script struct {
	*driver
	data    *datadriven.TestData
	clients map[string]*client
	out     strings.Builder
}

func (s *script) reset(t *testing.T) {
	s.driver, s.clients = newDriver(t,
		slog.New(reasonHandler{slog.DiscardHandler, s})), map[string]*client{}
	s.onRecord = s.printRecord
}

func (s *script) run(t *testing.T) {
	switch s.data.Cmd {
	case "reset":
		s.reset(t)
		s.settings.Classic.InitialRebalanceDelay = s.duration("delay", 0)
		s.settings.Classic.MaxSize = s.number("max-size", s.settings.Classic.MaxSize)
		s.settings.Consumer.MaxSize = s.settings.Classic.MaxSize
		s.settings.Consumer.AssignmentInterval = s.duration("assignment-interval", 0)
		s.settings.Consumer.Upgrade = !s.data.HasArg("no-upgrade")
		s.settings.Consumer.Downgrade = !s.data.HasArg("no-downgrade")
		s.maxBatchBytes = s.number("max-batch", s.maxBatchBytes)
		s.failover()
	case "failover":
		s.settings.Classic.MaxSize = s.number("max-size", s.settings.Classic.MaxSize)
		s.failover()
	case "advance":
		s.runAdvance()
	case "next-timer":
		if at, ok := s.env.NextDeadline(); ok {
			s.printf("in %v", at.Sub(s.now))
		} else {
			s.printf("none")
		}
	case "hold-commits":
		s.commitsPaused = true
	case "release-commits":
		s.commitsPaused = false
		s.release(map[string]error{"timeout": context.DeadlineExceeded}[s.text("with", "")])
	case "refuse-writes":
		s.refusal = kerr.NotEnoughReplicas
	case "accept-writes":
		s.refusal = nil
	case "create-topic":
		s.createTopic(s.subject())
	case "recreate-topic", "delete-topic":
		left := s.deleteTopic(s.subject())
		if s.data.Cmd == "recreate-topic" {
			s.createTopic(s.subject())
		}
		if !s.data.HasArg("unseen") {
			s.round(func() { s.state.TopicNamesReleased(left) })
		}
	default:
		s.runRequest(t)
	}
}

func (s *script) runRequest(t *testing.T) {
	switch s.data.Cmd {
	case "stable":
		s.runStable()
	case "join":
		s.runJoin(s.client(s.subject()))
	case "sync":
		s.runSync(s.client(s.subject()))
	case "consumer-heartbeat":
		s.runConsumerHeartbeat(s.client(s.subject()))
	case "history":
		s.runHistory()
	case "members":
		s.runMembers()
	case "heartbeat":
		s.printf("%s", codeName(shard.Code(s.heartbeat(s.client(s.subject())))))
	case "leave":
		s.printf("%s", codeName(s.leave(s.client(s.subject()))))
	case "commit":
		var committed []offsets.Offset
		for _, item := range s.list("offsets") { // topic-partition:offset
			topic, rest, _ := strings.Cut(item, "-")
			o := offsets.Offset{Topic: topic}
			if _, err := fmt.Sscanf(rest, "%d:%d", &o.Partition, &o.Offset); err != nil {
				t.Fatal(err)
			}
			committed = append(committed, o)
		}
		var err error
		if c := s.client(s.subject()); s.data.HasArg("producer") {
			err = s.stage(c, int64(s.number("producer", 0)), committed...)
		} else {
			err = s.commit(c, s.duration("retention", 0), committed...)
		}
		s.printf("%s", codeName(shard.Code(err)))
	case "marker":
		s.endTransaction(int64(s.number("producer", 0)), s.subject() == "commit")
	case "fetch":
		s.runFetch()
	case "delete-offset":
		s.printf("%s", codeName(s.deleteOffset("g", s.subject(), int32(s.number("partition", 0)))))
	case "delete-group":
		s.round(func() { s.printf("%s", codeName(shard.Code(s.state.Delete("g")))) })
	case "describe":
		described := s.state.Classic.Describe("g")
		line := []string{described.State, described.Protocol}
		for _, m := range described.Members {
			line = append(line, m.MemberID)
		}
		s.printf("%s", strings.Join(strings.Fields(strings.Join(line, " ")), " "))
	default:
		t.Fatalf("unknown command %q", s.data.Cmd)
	}
}

// runFetch asks for all offsets, or for partition 0 of the given topics.
func (s *script) runFetch() {
	var asked []kmsg.OffsetFetchRequestGroupTopic
	for _, topic := range s.list("topics") {
		asked = append(asked, kmsg.OffsetFetchRequestGroupTopic{Topic: topic, Partitions: []int32{0}})
	}
	for _, topic := range s.state.Offsets().Fetch("g", asked, s.data.HasArg("stable")) {
		for _, p := range topic.Partitions {
			if p.ErrorCode != 0 {
				s.printf("%s-%d:%s", topic.Topic, p.Partition, codeName(p.ErrorCode))
			} else {
				s.printf("%s-%d:%d", topic.Topic, p.Partition, p.Offset)
			}
		}
	}
}

// runStable takes the named clients into generation 2, or 1 for a single client. Those whose
// names start with s are static. It prints only the result.
func (s *script) runStable() {
	var clients []*client
	for _, arg := range s.data.CmdArgs {
		if len(arg.Vals) == 0 {
			clients = append(clients, s.client(arg.Key))
			s.runJoin(clients[len(clients)-1])
		}
	}
	if len(clients) > 1 {
		s.runJoin(clients[0])
	}
	for _, c := range clients {
		s.runSync(c)
	}
	s.out.Reset()
	c := s.classicGroup("g")
	s.printf("%s generation=%d leader=%s", c.Status().State, c.Snapshot().Generation,
		*c.Snapshot().Leader)
}

func (s *script) runJoin(c *client) {
	req := c.joinRequest(s.list("protocols", "range"), s.list("topics", "t"))
	req.Version = int16(s.number("v", int(req.Version)))
	req.ProtocolType = s.text("type", req.ProtocolType)
	req.RebalanceTimeoutMillis = int32(s.duration("rebalance", time.Minute).Milliseconds())
	if s.data.HasArg("owns") {
		req.Protocols[0].Metadata = s.subscription(s.list("topics", "t"), s.partitions(s.list("owns")))
	}
	s.join(c, req, func(resp *kmsg.JoinGroupResponse) {
		line := fmt.Sprintf("%s joined: %s id=%s", c.name, codeName(resp.ErrorCode), resp.MemberID)
		if resp.ErrorCode == 0 {
			line += fmt.Sprintf(" generation=%d %s leader=%s", resp.Generation, *resp.Protocol,
				resp.LeaderID)
		}
		for _, m := range resp.Members {
			line += " +" + m.MemberID
		}
		if resp.SkipAssignment {
			line += " skip-assignment"
		}
		s.printf("%s", line)
	})
}

func (s *script) runSync(c *client) {
	req := s.syncRequest(c, s.list("omit")...)
	for i := range req.GroupAssignment {
		if a := &req.GroupAssignment[i]; s.data.HasArg(a.MemberID) {
			a.MemberAssignment = s.encodeAssignment(s.partitions(s.list(a.MemberID)))
		}
	}
	if protocol := s.text("protocol", ""); protocol != "" {
		req.Protocol = &protocol
	}
	s.round(func() {
		s.state.Classic.Sync(req, func(resp *kmsg.SyncGroupResponse) {
			s.printf("%s synced: %s %q", c.name, codeName(resp.ErrorCode),
				s.showAssignment(resp.MemberAssignment))
		})
	})
}

func (s *script) runAdvance() {
	left, err := time.ParseDuration(s.subject())
	if err != nil {
		s.t.Fatal(err)
	}
	heartbeating := s.list("heartbeating")
	for left > 0 {
		step := left
		for _, name := range heartbeating {
			if c := s.clients[name]; errors.Is(s.heartbeat(c), kerr.UnknownMemberID) {
				if resp := s.consumerHeartbeat(c, c.consumerHeartbeatRequest()); resp.ErrorCode == 0 {
					c.hear(resp)
				}
			}
			step = min(left, 5*time.Second)
		}
		s.advance(step)
		left -= step
	}
}

// client returns the named client, or a copy of it if the command changes what it sends.
func (s *script) client(name string) *client {
	c := s.clients[name]
	if c == nil {
		c = &client{name: name, group: "g", generation: -1}
		if instance := s.text("instance", name); name[0] == 's' {
			c.instanceID = &instance
		}
		s.clients[name] = c
	}
	if s.data.HasArg("restarted") {
		c.memberID = ""
	}
	if s.data.HasArg("id") || s.data.HasArg("generation") {
		changed := *c
		changed.memberID = s.text("id", c.memberID)
		changed.generation = int32(s.number("generation", int(c.generation)))
		return &changed
	}
	return c
}

func (s *script) subject() string { return s.data.CmdArgs[0].Key }

func (s *script) list(key string, otherwise ...string) []string {
	for _, arg := range s.data.CmdArgs {
		if arg.Key == key {
			return arg.Vals
		}
	}
	return otherwise
}

func (s *script) text(key, otherwise string) string { return s.list(key, otherwise)[0] }

func (s *script) number(key string, otherwise int) int {
	n, err := strconv.Atoi(s.text(key, strconv.Itoa(otherwise)))
	if err != nil {
		s.t.Fatal(err)
	}
	return n
}

func (s *script) duration(key string, otherwise time.Duration) time.Duration {
	d, err := time.ParseDuration(s.text(key, otherwise.String()))
	if err != nil {
		s.t.Fatal(err)
	}
	return d
}

func (s *script) printf(format string, args ...any) { fmt.Fprintf(&s.out, format+"\n", args...) }

func (s *script) printRecord(r shard.Record) {
	var key kmsg.OffsetCommitKey
	var offset kmsg.OffsetCommitValue
	var value kmsg.GroupMetadataValue
	switch isOffset := key.ReadFrom(r.Key) == nil; {
	case r.Key[1] > groupKeyType:
		s.printConsumerRecord(r)
	case isOffset && r.Value == nil:
		s.printf("tombstone %s-%d", key.Topic, key.Partition)
	case isOffset && offset.ReadFrom(r.Value) == nil:
		s.printf("record %s-%d:%d", key.Topic, key.Partition, offset.Offset)
	case r.Value == nil:
		s.printf("tombstone group")
	case value.ReadFrom(r.Value) == nil:
		line := fmt.Sprintf("record group generation=%d", value.Generation)
		for _, m := range value.Members {
			line += fmt.Sprintf(" %s=%q", m.MemberID, s.showAssignment(m.Assignment))
		}
		s.printf("%s", line)
	default:
		s.t.Fatalf("unreadable record %x", r)
	}
}

func codeName(code int16) string {
	return cmp.Or(kerr.TypedErrorForCode(code), &kerr.Error{Message: "ok"}).Message
}

// reasonHandler prints the log lines that give a reason.
type reasonHandler struct {
	slog.Handler
	script *script
}

func (reasonHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h reasonHandler) Handle(_ context.Context, r slog.Record) error {
	values := map[string]string{}
	r.Attrs(func(a slog.Attr) bool {
		values[a.Key] = a.Value.String()
		return true
	})
	if reason := values["reason"]; reason != "" {
		h.script.printf("%s: %s [%s]", r.Message, reason, values["member"])
	}
	return nil
}
