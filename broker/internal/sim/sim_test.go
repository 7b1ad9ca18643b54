package sim

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/internal/testkit"
)

var (
	firstSeed = flag.Uint64("first", 1, "the first seed to simulate")
	seedCount = flag.Uint64("seeds", 4, "how many seeds to simulate")
	realLimit = flag.Duration("limit", 3*time.Minute, "the real time after which a seed is taken to hang")
	liveLogs  = flag.Bool("logs", false, "print the nodes' logs as they are written")
)

func TestClusterKeepsItsPromisesUnderFaults(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			defer watchClock(seed).Stop()
			testkit.Bubble(t, func(t *testing.T) { simulate(t, seed) })
		})
	}
}

// watchClock ends the process if a run takes far too much real time. Nothing inside the run could
// notice, since the likely cause is that its simulated clock stands still.
func watchClock(seed uint64) *time.Timer {
	return time.AfterFunc(*realLimit, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprintf("seed %d has run for %v: look below for a goroutine that spins, "+
			"or that waits for a sync.Mutex whose holder is waiting too", seed, *realLimit))
	})
}

func simulate(t *testing.T, seed uint64) {
	var logs bytes.Buffer
	var out io.Writer = &logs
	if *liveLogs {
		out = io.MultiWriter(&logs, os.Stderr)
	}
	report := Run(seed, out)
	t.Log(report.Summary)
	if len(report.Problems) == 0 {
		return
	}
	t.Errorf("seed %d:\n%s", seed, strings.Join(report.Problems, "\n"))

	// The next run of the seed may take another course, so the logs of this one are kept.
	file, err := os.CreateTemp("", fmt.Sprintf("ottla-seed-%d-*.log", seed))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if _, err := file.Write(append(logs.Bytes(), report.Stacks...)); err != nil {
		t.Fatal(err)
	}
	t.Logf("its logs are in %s; to run it again:\n"+
		"go test ./broker/internal/sim -run UnderFaults -count=10 -failfast -first=%d -seeds=1", file.Name(), seed)
}
