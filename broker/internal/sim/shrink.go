package sim

import (
	"regexp"
	"slices"
)

// Class returns the name of the first problem, such as lost-write, or "" if the run passed.
func (r Report) Class() string {
	if len(r.Problems) == 0 {
		return ""
	}
	return regexp.MustCompile(`^[^ :]*`).FindString(r.Problems[0])
}

// A Failure is a plan, and the report of a run of it that failed.
type Failure struct {
	Plan   Plan
	Report Report
}

// Shrink takes faults out of a plan for as long as it fails with the same class of problem. It calls
// run at most the given number of times.
func Shrink(f Failure, runs int, run func(Plan) Report) Failure {
	s := &shrinker{Failure: f, runsLeft: runs, run: run}
	late := slices.IndexFunc(f.Plan.Faults, func(fault Fault) bool { return fault.At > f.Report.StormTime })
	if late >= 0 {
		s.tryWithout(late, len(f.Plan.Faults))
	}
	// Removing a fault changes the course of the run, which may then miss the bug by chance although the
	// bug does not need that fault. So later passes try each smaller plan with more seeds.
	for s.otherSeeds = 0; s.otherSeeds <= 3; s.otherSeeds++ {
		if plan := s.Plan; plan.Alone != nil {
			plan.Alone = nil
			s.try(plan)
		}
		for size := (len(s.Plan.Faults) + 1) / 2; size > 0; size /= 2 {
			// Remove the last faults first, since that leaves the course of the run unchanged for longest.
			for end := len(s.Plan.Faults); end > 0; end -= size {
				s.tryWithout(max(0, end-size), end)
			}
		}
	}
	return s.Failure
}

type shrinker struct {
	Failure    // the smallest so far
	runsLeft   int
	otherSeeds int
	run        func(Plan) Report
}

func (s *shrinker) tryWithout(from, to int) {
	plan := s.Plan
	plan.Faults = slices.Delete(slices.Clone(plan.Faults), from, to)
	s.try(plan)
}

func (s *shrinker) try(plan Plan) {
	for range min(s.otherSeeds+1, s.runsLeft) {
		s.runsLeft--
		if report := s.run(plan); report.Class() == s.Report.Class() {
			s.Failure = Failure{plan, report}
			return
		}
		plan.Seed++
	}
}
