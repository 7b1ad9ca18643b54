package sim

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/cryptotest"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/sim/overlay"
	"github.com/ottla-dev/ottla/internal/testkit"
)

var (
	runDir     = flag.String("run-dir", "", "where a simulator's process finds its plan, and leaves its report")
	saveDir    = flag.String("save", filepath.Join(os.TempDir(), "ottla-sim"), "where the plans and logs of failures go")
	shrinkRuns = flag.Int("shrink", 60, "how many runs may go into shrinking one failure")
)

// The files in the directory of a run.
const (
	planFile   = "plan.yaml"
	reportFile = "report.json"
	logFile    = "log"
)

// A simulator is this package's test binary, built with the deterministic runtime. Each run is a process
// of its own, so one plan always takes the same course, and a panic is a failure like any other.
type simulator struct{ binary string }

// buildSimulator plants the named bug, if there is one.
func buildSimulator(t *testing.T, plantedBug string) simulator {
	changes, err := overlay.RepeatableRuntime()
	if err != nil {
		t.Fatal(err)
	}
	if plantedBug != "" {
		findMutation(t, plantedBug).plant(t, changes)
	}
	s := simulator{filepath.Join(t.TempDir(), "simulator")}
	runGo(t, changes, "test", "-c", "-vet=off", "-o", s.binary)
	return s
}

func runGo(t *testing.T, changes overlay.Overlay, command string, args ...string) {
	overlayFlag, err := changes.Write(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	args = append([]string{command, overlayFlag}, args...)
	if out, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

// run returns the report of a plan, and everything that its nodes logged.
func (s simulator) run(t *testing.T, plan Plan) (report Report, logs []byte) {
	dir, err := os.MkdirTemp(filepath.Dir(s.binary), "run")
	if err == nil {
		defer os.RemoveAll(dir)
		err = os.WriteFile(filepath.Join(dir, planFile), plan.Marshal(), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), *realLimit)
	defer cancel()
	process := exec.CommandContext(ctx, s.binary, "-test.run=^TestOneRunOfASimulator$", "-run-dir="+dir)
	process.Env = append(os.Environ(), "GOMAXPROCS=1", "GOGC=off", "GOMEMLIMIT=off", "GOTRACEBACK=all")
	process.Cancel = func() error { return process.Process.Signal(syscall.SIGQUIT) } // SIGQUIT makes it print its stacks
	process.WaitDelay = 10 * time.Second
	out, exitErr := process.CombinedOutput()

	// A process that crashed may have left neither file.
	logs, _ = os.ReadFile(filepath.Join(dir, logFile))
	text, _ := os.ReadFile(filepath.Join(dir, reportFile))
	if err := json.Unmarshal(text, &report); err != nil || exitErr != nil {
		report.StormTime = plan.Storm
		report.Problems = append(report.Problems, describeCrash(ctx, out, exitErr))
	}
	return report, bytes.Join([][]byte{logs, report.Stacks, out}, nil)
}

func describeCrash(ctx context.Context, out []byte, exitErr error) string {
	if ctx.Err() != nil || bytes.Contains(out, []byte("all goroutines are asleep")) {
		return "hang: look in the log for a goroutine that spins, or that waits for a sync.Mutex whose holder is waiting too"
	}
	return fmt.Sprintf("crash: %v: %s", exitErr, regexp.MustCompile(`(?m)^(panic|fatal error):.*`).Find(out))
}

// shrinkAndSave returns the path of the smallest plan that it found.
func (s simulator) shrinkAndSave(t *testing.T, name string, whole Failure) (path string, small Failure) {
	small = Shrink(whole, *shrinkRuns, func(plan Plan) Report {
		report, _ := s.run(t, plan)
		return report
	})
	save(t, name+"-whole", whole, nil)
	_, logs := s.run(t, small.Plan)
	return save(t, name, small, logs), small
}

// save writes a plan under a comment that says how it failed, and its logs beside it.
func save(t *testing.T, name string, f Failure, logs []byte) (path string) {
	base := filepath.Join(*saveDir, strings.ReplaceAll(name, " ", "-"))
	path = base + ".yaml"
	comment := strings.Join(append(f.Report.Problems[:1:1], "make replay PLAN="+path), "\n")
	text := fmt.Appendf(nil, "# %s\n%s", strings.ReplaceAll(comment, "\n", "\n# "), f.Plan.Marshal())
	err := os.MkdirAll(*saveDir, 0o700)
	if err == nil {
		err = os.WriteFile(path, text, 0o600)
	}
	if err == nil && logs != nil {
		err = os.WriteFile(base+".log", logs, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func TestOneRunOfASimulator(t *testing.T) {
	if *runDir == "" {
		t.Skip("this is the process that a simulator starts for each run")
	}
	plan := readPlan(t, filepath.Join(*runDir, planFile))
	logs, err := os.Create(filepath.Join(*runDir, logFile))
	if err != nil {
		t.Fatal(err)
	}
	defer logs.Close()
	cryptotest.SetGlobalRandom(t, plan.Seed) // for the salts, which a node never takes from its seed
	runtime.GC()                             // start the collector's goroutines outside the bubble
	testkit.Bubble(t, func(t *testing.T) {
		go collectGarbage(t.Context())
		text, err := json.Marshal(Run(plan, logs))
		if err == nil {
			err = os.WriteFile(filepath.Join(*runDir, reportFile), text, 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	})
}

// collectGarbage wakes at odd instants, when no other timer fires and so every other goroutine waits.
func collectGarbage(ctx context.Context) {
	for sleep(ctx, 2*time.Second+7*time.Nanosecond) {
		runtime.GC()
	}
}
