package group

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// runBeat joins if the client is new or restarted. Otherwise it sends only what the command names.
// Partitions are written as t0, t1 and so on.
func (s *script) runBeat(c *client) {
	req := c.beatRequest()
	req.MemberEpoch = int32(s.number("epoch", int(req.MemberEpoch)))
	req.SubscribedTopicNames = s.list("topics")
	if s.data.HasArg("regex") {
		req.SubscribedTopicRegex = new(s.text("regex", ""))
	}
	if s.data.HasArg("assignor") {
		req.ServerAssignor = new(s.text("assignor", ""))
	}
	if s.data.HasArg("denied") {
		c.denied = s.list("denied")
		s.version++
	}
	if s.data.HasArg("owns") || req.MemberEpoch == 0 {
		req.Topics = reportOf(s.partitions(s.list("owns")))
	}
	if req.MemberEpoch == 0 {
		req.RebalanceTimeoutMillis = int32(time.Minute.Milliseconds())
		if req.SubscribedTopicRegex == nil {
			req.SubscribedTopicNames = s.list("topics", "t")
		}
	}
	resp := s.beat(c, req)
	if resp.ErrorCode != 0 {
		s.printf("%s", strings.TrimSpace(codeName(resp.ErrorCode)+" "+text(resp.ErrorMessage)))
		return
	}
	c.hear(resp)
	line := fmt.Sprintf("%s: epoch=%d", c.memberID, resp.MemberEpoch)
	if resp.Assignment != nil {
		line += " assigned=" + s.show(c.told)
	}
	if millis(resp.HeartbeatIntervalMillis) == eagerInterval {
		line += " soon"
	}
	s.printf("%s", line)
}

func (s *script) runMembers() {
	described := s.state.DescribeConsumers("g")
	if described.ErrorCode != 0 {
		s.printf("%s", *described.ErrorMessage)
		return
	}
	s.printf("%s epoch=%d target=%d %s", described.State, described.Epoch, described.AssignmentEpoch, described.AssignorName)
	for _, out := range described.Members {
		m := s.state.groups["g"].consumers.members[out.MemberID]
		s.printf("  %s %s target=%s", m.id, s.showHolding(m.holding), s.show(m.target))
	}
}

func (s *script) partitions(names []string) (set assign.Set) {
	for _, name := range names {
		if name != "" {
			index, err := strconv.Atoi(name[1:])
			if err != nil {
				s.t.Fatal(err)
			}
			set = append(set, assign.Partition{Topic: s.topics[name[:1]], Index: int32(index)})
		}
	}
	return assign.NewSet(set)
}

func (s *script) show(set assign.Set) string {
	var names []string
	for _, p := range set {
		name, exists := s.state.topics.Name(p.Topic)
		if !exists {
			name = "gone"
		}
		names = append(names, fmt.Sprint(name, p.Index))
	}
	return "(" + strings.Join(names, ",") + ")"
}

func (s *script) showAssignment(data []byte) string {
	if set, ok := s.decodeAssignment(data); ok {
		return s.show(set)
	}
	return string(data)
}

func (s *script) showHolding(h holding) string {
	line := fmt.Sprintf("epoch=%d has=%s", h.epoch, s.show(h.assigned))
	if len(h.revoking) > 0 {
		line += " revoking=" + s.show(h.revoking)
	}
	if h.waiting {
		line += " waiting"
	}
	return line
}

// printConsumerRecord prints only what patterns stand for and when the group itself comes or goes.
// The command members shows the rest.
func (s *script) printConsumerRecord(r shard.Record) {
	value := &valueReader{Reader: kbin.Reader{Src: r.Value}}
	value.Int16()
	switch {
	case r.Key[1] == epochKeyType && r.Value == nil:
		s.printf("tombstone consumer group")
	case r.Key[1] == patternKeyType && r.Value == nil:
		s.printf("tombstone pattern")
	case r.Key[1] == patternKeyType:
		s.printf("record pattern %v", readPattern(value))
	}
}
