package group

import (
	"fmt"
	"strings"
	"testing"
	"time"

	wire "github.com/ottla-dev/ottla/protocol"
)

// runHistory prints the last rebalances. The scripts history and consumer_history use it.
func (s *script) runHistory() {
	var all []wire.Rebalance
	s.round(func() { all = s.state.Rebalances("g").Rebalances })
	for _, r := range all[max(len(all)-s.number("last", 1), 0):] {
		line := fmt.Sprintf("%s %v: %s", r.State, time.Duration(r.Millis)*time.Millisecond, r.Reason)
		if r.CausedBy != nil {
			line += " (" + r.CausedBy.ID + ")"
		}
		s.printf("%s", line)
		for _, w := range r.HeldUpBy {
			s.printf("  %v for %s to %s: %s", time.Duration(w.Millis)*time.Millisecond, w.Member.ID, w.For, w.Outcome)
		}
	}
}

func TestHistoryStaysSmallWhateverClientsDo(t *testing.T) {
	var h history
	long := strings.Repeat("x", 30000)
	for i := range int64(100) {
		h.begin(time.UnixMilli(i), "a member joined", long, new(nameMember(long, long, "/host")))
		for millis := range int64(100) {
			h.note(wire.MemberWait{Member: nameMember(fmt.Sprint(millis/2), long, ""), Millis: millis})
		}
	}
	if len(h) != keptRebalances || h[0].Started.UnixMilli() != 100-keptRebalances {
		t.Fatalf("kept %d rebalances, from %d on", len(h), h[0].Started.UnixMilli())
	}
	last := h.current()
	if size := len(last.ClientReason + last.CausedBy.ID + last.CausedBy.ClientID); size != 3*keptTextBytes {
		t.Errorf("kept %d bytes of a client's text", size)
	}
	var waits []int64
	for _, w := range last.HeldUpBy {
		waits = append(waits, w.Millis)
	}
	if fmt.Sprint(waits) != "[99 97 95]" {
		t.Errorf("kept the waits %v, want the longest of three members", waits)
	}
}
