package sim

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/internal/testkit"
)

var realLimit = flag.Duration("limit", 3*time.Minute, "the real time after which a run is taken to hang")

func TestClusterKeepsItsGuaranteesUnderFaults(t *testing.T) {
	for _, seed := range []uint64{1, 2, 3, 4} {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			simulate(t, fmt.Sprint("seed-", seed), Draw(seed))
		})
	}
}

// A fault that misses the broker, or a check that finds nothing to look at, would pass in silence.
func TestScriptedFaultsReachTheBroker(t *testing.T) {
	t.Parallel()
	counts := simulate(t, "scripted", readPlan(t, "testdata/scripted.yaml"))
	for _, e := range []event{
		slowReads, slowWrites, hungReads, hungWrites, ioErrorsInOneDir, bitsFlippedOutsideChecksum,
		lossesAfterDamage, deletionsByTime, incrementalFetches, laterCoordinatorCommits,
		votersAdded, votersRemoved, levelsRaised,
	} {
		if counts[e] == 0 {
			t.Errorf("there were no %s", e)
		}
	}
}

func TestDeletedTopicsComeBackWhole(t *testing.T) {
	t.Parallel()
	counts := simulate(t, "deletions", readPlan(t, "testdata/deletions.yaml"))
	if counts[topicsUndeleted] == 0 || counts[topicsPurged] == 0 {
		t.Errorf("the faults missed the broker: %v", counts)
	}
}

func TestReplicasThatAreAllDamagedPatchEachOther(t *testing.T) {
	t.Parallel()
	if counts := simulate(t, "rot", readPlan(t, "testdata/rot.yaml")); counts[allReplicasDamaged] == 0 {
		t.Errorf("the faults missed the broker: %v", counts)
	}
}

func TestNothingIsLostWhileTheOnlyWholeCopyIsOutOfSync(t *testing.T) {
	t.Parallel()
	counts := simulate(t, "last-copy", readPlan(t, "testdata/last_copy_out_of_sync.yaml"))
	if counts[onlyWholeCopyOutOfSync] == 0 || counts[runsCutShort] > 0 {
		t.Errorf("the faults missed the broker: %v", counts)
	}
}

// simulate runs a plan in this process, where the race detector can watch it.
func simulate(t *testing.T, name string, plan Plan) Counts {
	defer watchClock(name).Stop()
	var logs bytes.Buffer
	var report Report
	testkit.Bubble(t, func(*testing.T) { report = Run(plan, &logs) })
	t.Logf("%v: %v", plan.Cluster, report.Counts)
	if report.Class() != "" {
		path := save(t, name, Failure{plan, report}, append(logs.Bytes(), report.Stacks...))
		t.Fatalf("%s\nGo chose the order of the goroutines here, so it may take several tries to show again:\n"+
			"make replay PLAN=%s TRIES=50", report.Problems[0], path)
	}
	return report.Counts
}

// watchClock ends the process if a run takes far too much real time. Nothing inside the run could
// notice, since the likely cause is that its simulated clock stands still.
func watchClock(name string) *time.Timer {
	return time.AfterFunc(*realLimit, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprintf("%s has run for %v: look below for a goroutine that spins, "+
			"or that waits for a sync.Mutex whose holder is waiting too", name, *realLimit))
	})
}

func readPlan(t *testing.T, path string) Plan {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	plan, err := ParsePlan(text)
	if err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	return plan
}
