package sim

import (
	"slices"
	"testing"
)

// failsWith stands for a broker whose bug needs some faults, and which has another bug without them.
func failsWith(needed ...Fault) func(Plan) Report {
	return func(p Plan) Report {
		for _, f := range needed {
			if !slices.ContainsFunc(p.Faults, func(other Fault) bool { return other.String() == f.String() }) {
				return Report{Problems: []string{"stuck: no recovery"}}
			}
		}
		return Report{Problems: []string{"lost-write in orders-0: value 1"}, StormTime: last(needed).At}
	}
}

func TestShrinkingKeepsOnlyTheFaultsThatTheSameProblemNeeds(t *testing.T) {
	plan := Draw(1)
	plan.Alone = &Fault{Kind: hungDisk}
	run := failsWith(plan.Faults[1], plan.Faults[6])
	small := Shrink(Failure{plan, run(plan)}, 100, run)
	if len(small.Plan.Faults) != 2 || small.Plan.Alone != nil || run(small.Plan).Class() != "lost-write" {
		t.Errorf("it left:\n%s", small.Plan.Marshal())
	}
}

func TestShrinkingTriesOtherSeedsAndKeepsTheOneThatFails(t *testing.T) {
	plan := Draw(1)
	run := func(p Plan) Report {
		if len(p.Faults) == len(plan.Faults) || p.Seed == plan.Seed+2 {
			return Report{Problems: []string{"duplicate in orders-0"}, StormTime: stormTime}
		}
		return Report{}
	}
	small := Shrink(Failure{plan, run(plan)}, 1000, run).Plan
	if len(small.Faults) != 0 || small.Seed != plan.Seed+2 {
		t.Errorf("it left:\n%s", small.Marshal())
	}
}

func TestShrinkingStopsAtItsNumberOfRuns(t *testing.T) {
	plan, runs := Draw(1), 0
	Shrink(Failure{plan, Report{Problems: []string{"unseen in orders-0"}}}, 7, func(Plan) Report {
		runs++
		return Report{}
	})
	if runs != 7 {
		t.Errorf("it took %d runs", runs)
	}
}
