package machine

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/ottla-dev/ottla/coordinator/internal/assign"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// runConsumerHeartbeat joins if the client is new or restarted. Otherwise it sends only what the
// command names. Partitions are written as t0, t1 and so on.
func (s *script) runConsumerHeartbeat(c *client) {
	req := c.consumerHeartbeatRequest()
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
		req.Topics = ownedTopics(s.partitions(s.list("owns")))
	}
	if req.MemberEpoch == 0 {
		req.RebalanceTimeoutMillis = int32(time.Minute.Milliseconds())
		if req.SubscribedTopicRegex == nil {
			req.SubscribedTopicNames = s.list("topics", "t")
		}
	}
	resp := s.consumerHeartbeat(c, req)
	if resp.ErrorCode != 0 {
		s.printf("%s",
			strings.TrimSpace(codeName(resp.ErrorCode)+" "+*cmp.Or(resp.ErrorMessage, new(""))))
		return
	}
	c.hear(resp)
	line := fmt.Sprintf("%s: epoch=%d", c.memberID, resp.MemberEpoch)
	if resp.Assignment != nil {
		line += " assigned=" + s.show(c.told)
	}
	if resp.HeartbeatIntervalMillis == shortIntervalMillis {
		line += " soon"
	}
	s.printf("%s", line)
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
		name, exists := s.state.Topics.Name(p.Topic)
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

func (s *script) runMembers() {
	described := s.state.Consumer.Describe("g")
	if described.ErrorCode != 0 {
		s.printf("%s", *described.ErrorMessage)
		return
	}
	s.printf("%s epoch=%d target=%d %s",
		described.State, described.Epoch, described.AssignmentEpoch, described.AssignorName)
	for _, m := range described.Members {
		line := fmt.Sprintf("%s epoch=%d has=%s", m.MemberID, m.MemberEpoch, s.show(setOf(m.Assignment)))
		revoking, waiting := s.state.Consumer.Live("g").Reconciliation(m.MemberID)
		if len(revoking) > 0 {
			line += " revoking=" + s.show(revoking)
		}
		if waiting {
			line += " waiting"
		}
		s.printf("  %s target=%s", line, s.show(setOf(m.TargetAssignment)))
	}
}

// printConsumerRecord prints only the resolved regular expressions, and the creation and deletion
// of the group. The command members shows the rest.
func (s *script) printConsumerRecord(r shard.Record) {
	switch {
	case r.Key[1] == epochKeyType && r.Value == nil:
		s.printf("tombstone consumer group")
	case r.Key[1] == regexKeyType && r.Value == nil:
		s.printf("tombstone regex")
	case r.Key[1] == regexKeyType:
		value := kbin.Reader{Src: r.Value[2:]}
		topics := make([]string, value.CompactArrayLen())
		for i := range topics {
			topics[i] = value.CompactString()
		}
		s.printf("record regex %v", topics)
	}
}
