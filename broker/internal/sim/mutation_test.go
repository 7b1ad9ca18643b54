package sim

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/internal/history"
)

var mutate = flag.Bool("mutate", false, "build the broker with each safety rule broken, and simulate it")

// A mutation breaks one safety rule, by replacing text that occurs once in a source file.
type mutation struct {
	name, file string
	old, new   string
}

func mutations() []mutation {
	const replica = "broker/internal/replica/"
	return []mutation{
		{"acknowledge before replication", replica + "append.go",
			"offsets.HighWatermark >= promise.End", "offsets.End >= promise.End"},
		{"truncate to the high watermark", replica + "partition.go",
			"\t\tleading = nil\n",
			"\t\tleading = nil\nif p.log != nil && state.LeaderEpoch != p.state.LeaderEpoch {\n" +
				"_ = p.log.Truncate(p.log.Offsets().HighWatermark)\n}\n"},
		{"skip the Raft fsync", "controller/internal/quorum/raft.go",
			"ready.MustSync ||", ""},
		{"ignore an unclean shutdown", "controller/internal/state/brokers.go",
			"r.distrust(b.ID)", ""},
		{"commit below min ISR", replica + "tracker.go",
			"return unknown // or a lone leader", "// or a lone leader"},
		{"join the ISR without catching up", replica + "tracker.go",
			"case f.end < highWatermark, f.end < t.epochStart:", "case false:"},
		{"keep a diverged tail", replica + "read.go",
			"epoch < read.LastEpoch || end < read.Offset", "read.Offset > offsets.End"},
		{"elect the shortest log", "controller/internal/state/recovery.go",
			"cmp.Or(cmp.Compare(b.LastEpoch, a.LastEpoch), cmp.Compare(b.End, a.End))", "cmp.Compare(a.End, b.End)"},
		{"acknowledge before the fsync of flush.messages", "log/sync.go",
			"l.durable = max(l.durable, l.synced)", "l.durable = l.end"},
		{"store a retried batch again", "log/append.go",
			"if duplicate {", "if false && duplicate {"},
		{"acknowledge an offset commit before replication", "coordinator/internal/shard/call.go",
			"s.log.AwaitCommitted(ctx, end)", "ctx.Err()"},
		{"give a new leader's stale latest offset", replica + "read.go",
			"offsets.HighWatermark >= leading.epochStart", "leading != nil"},
		{"remove a tombstone that a replica has not seen", replica + "tracker.go",
			"own = min(own, t.followers[i].cleaned)", "_ = i"},
		{"read past an open transaction", "log/transactions.go",
			"min(l.highWatermark, l.producers.FirstOpen())", "l.highWatermark"},
		{"leave aborted transactions unlisted", "log/read.go",
			"offset < v.abortsEnd &&", "false &&"},
		{"take a late batch without asking its coordinator", "broker/internal/transaction/verifier.go",
			"|| v.metadata.Config().Transactions.VerifyPartitions", ""},
		{"give an offset that a transaction is changing", "coordinator/internal/group/offsets.go",
			"case requireStable &&", "case false &&"},
		{"assign a partition before it is revoked", "coordinator/internal/group/reconcile.go",
			"own || c.holders[p] == 0", "own || true"},
	}
}

// apply returns the path of the source file and its mutated text.
func (m mutation) apply(t *testing.T) (path, text string) {
	path, err := filepath.Abs(filepath.Join("../../..", m.file))
	if err != nil {
		t.Fatal(err)
	}
	source, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if n := strings.Count(string(source), m.old); n != 1 {
		t.Fatalf("%q occurs %d times in %s: bring the mutation %q up to date", m.old, n, m.file, m.name)
	}
	return path, strings.Replace(string(source), m.old, m.new, 1)
}

// build compiles this package's tests with the mutation laid over the sources, which stay as
// they are.
func (m mutation) build(t *testing.T) (binary string) {
	dir := t.TempDir()
	original, text := m.apply(t)
	mutant, overlay, binary := filepath.Join(dir, "mutant.go"), filepath.Join(dir, "overlay"), filepath.Join(dir, "sim")
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {original: mutant}})
	if err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string][]byte{mutant: []byte(text), overlay: replacements} {
		if err := os.WriteFile(name, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	out, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", overlay, "-o", binary).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return binary
}

// Without -mutate this only checks that every mutation still fits the sources.
func TestEachBrokenRuleIsCaught(t *testing.T) {
	const step, lastSeed = 4, 1000
	// Only a finding about the data counts. A cluster that hangs or crashes proves less.
	finding := regexp.MustCompile(`(?m)seed \d+:\n\s+((?:[a-z]+-[a-z-]+|duplicate|phantom|unseen|vanished|undeleted)(?::| in ).*)$`)
	for _, m := range mutations() {
		t.Run(m.name, func(t *testing.T) {
			if m.apply(t); !*mutate {
				return
			}
			binary := m.build(t)
			for first := 1; first <= lastSeed; first += step {
				run := exec.CommandContext(t.Context(), binary, "-test.run=UnderFaults", "-test.timeout=10m",
					fmt.Sprint("-first=", first), fmt.Sprint("-seeds=", step))
				run.Env = append(os.Environ(), "TMPDIR="+filepath.Dir(binary))
				out, _ := run.CombinedOutput() // a failure is what we hope for
				if found := finding.FindSubmatch(out); found != nil && !bytes.HasPrefix(found[1], []byte(history.NoProgress)) {
					t.Logf("caught within %d seeds: %s", first+step-1, found[1])
					return
				}
			}
			t.Errorf("%d seeds did not notice", lastSeed)
		})
	}
}
