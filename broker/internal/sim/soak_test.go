package sim

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

var (
	soakSeeds   = flag.Uint64("seeds", 0, "how many seeds to soak")
	firstSeed   = flag.Uint64("first", 0, "the first seed to soak; a random one by default")
	replayPath  = flag.String("plan", "", "the saved plan to replay")
	replayTries = flag.Uint64("tries", 1, "with how many seeds to replay the plan's faults, from its own on")
)

// enoughSeeds is so many that every event must have happened in them.
const enoughSeeds = 200

func TestSoak(t *testing.T) {
	if *soakSeeds == 0 {
		t.Skip("make soak runs this")
	}
	first := *firstSeed
	if first == 0 {
		first = 1 + rand.Uint64N(1e12)
	}
	repeat := fmt.Sprintf("to repeat these runs: make soak FIRST=%d SEEDS=%d", first, *soakSeeds)
	t.Log(repeat)
	s := buildSimulator(t, "")

	var mu sync.Mutex
	total, runsWith := Counts{}, Counts{}
	t.Run("seeds", func(t *testing.T) {
		for i := range *soakSeeds {
			t.Run(fmt.Sprint(first+i), func(t *testing.T) {
				t.Parallel()
				counts := s.soak(t, first+i)
				mu.Lock()
				defer mu.Unlock()
				for e, n := range counts {
					total[e] += n
					runsWith[e] += min(n, 1)
				}
			})
		}
	})
	for _, e := range events() {
		t.Logf("%9d %s, in %d runs", total[e], e, runsWith[e])
		if total[e] == 0 && *soakSeeds >= enoughSeeds && e != transactionsMixed && e != runsCutShort {
			t.Errorf("no run had %s", e)
		}
	}
	t.Log(repeat)
}

func (s simulator) soak(t *testing.T, seed uint64) Counts {
	plan := Draw(seed)
	report, _ := s.run(t, plan)
	if report.Class() != "" {
		s.fail(t, fmt.Sprint("seed-", seed), Failure{plan, report})
	}
	return report.Counts
}

func (s simulator) fail(t *testing.T, name string, whole Failure) {
	path, small := s.shrinkAndSave(t, name, whole)
	t.Errorf("%s\nwith %d of %d faults; the log is beside the plan: make replay PLAN=%s",
		small.Report.Problems[0], len(small.Plan.Faults), len(whole.Plan.Faults), path)
}

func TestReplay(t *testing.T) {
	if *replayPath == "" {
		t.Skip("make replay runs this")
	}
	plan := readPlan(t, *replayPath)
	s := buildSimulator(t, plan.PlantedBug)
	for range *replayTries {
		report, _ := s.run(t, plan)
		t.Logf("seed %d: %v", plan.Seed, report.Counts)
		if report.Class() != "" {
			s.fail(t, strings.TrimSuffix(filepath.Base(*replayPath), ".yaml")+"-again", Failure{plan, report})
			return
		}
		plan.Seed++
	}
}
