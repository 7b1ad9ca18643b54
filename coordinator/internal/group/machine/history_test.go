package machine

import (
	"fmt"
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
			s.printf("  %v for %s to %s: %s", time.Duration(w.Millis)*time.Millisecond, w.Member.ID,
				w.For, w.Outcome)
		}
	}
}
