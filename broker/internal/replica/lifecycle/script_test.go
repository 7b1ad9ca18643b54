package lifecycle

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
)

// Each line of a `step` command's input is an event, or `restart`. The output gives the state after
// each, and the actions that it begins.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var r Replica
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			var out strings.Builder
			for line := range strings.Lines(d.Input) {
				words := strings.Fields(line)
				if words[0] == "restart" {
					r = Replica{}
					continue
				}
				var actions []Action
				r, actions = Step(r, parseEvent(t, words[0], words[1:]))
				fmt.Fprintln(&out, describe(r, actions))
			}
			return out.String()
		})
	})
}

func describe(r Replica, actions []Action) string {
	text := fmt.Sprintf("%v, %v", r.State(), r.Candidacy())
	if r.Leads() {
		text += ", leads"
	}
	if r.Stalled() {
		text += ", stalled"
	}
	if r.HasOnlyPartialCopy() {
		text += ", only a partial copy"
	}
	if len(actions) > 0 {
		text += fmt.Sprintf(" -> %v", actions)
	}
	return text
}

func parseEvent(t *testing.T, name string, args []string) Event {
	has := func(word string) bool { return slices.Contains(args, word) }
	fault := NoFault
	for state := Damaged; state <= Unusable; state++ {
		if has(state.String()) {
			fault = Fault(state)
		}
	}
	var action Action
	for a := Open; a <= Reinstate; a++ {
		if has(a.String()) {
			action = a
		}
	}
	switch name {
	case "assigned":
		a := Assigned{
			InISR: has("isr"), Trusted: has("isr") || has("trusted"), Resigned: has("resigned"),
			OthersInISR: has("leader=another") || has("others-in-isr"),
		}
		if has("leader=self") {
			a.Leader = Self
		} else if has("leader=another") {
			a.Leader = Another
		}
		return a
	case "unassigned":
		return Unassigned{}
	case "opened":
		return Opened{Fault: fault, Partial: has("partial")}
	case "not-found":
		return NotFound{Existed: has("existed"), HasOldCopy: has("set-aside")}
	case "not-created":
		return NotCreated{ForLackOfRoom: has("no-room")}
	case "not-restored":
		return NotRestored{}
	case "log-failed":
		return LogFailed{Fault: fault}
	case "dir-stalled":
		return DirChanged{Stalled: true}
	case "dir-answers":
		return DirChanged{}
	case "done":
		return Done{Action: action}
	case "failed":
		return Failed{Action: action}
	case "retry-due":
		return RetryDue{}
	}
	t.Fatalf("no event is called %q", name)
	return nil
}
