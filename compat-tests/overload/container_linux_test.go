package overload

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
)

// The node gets a /proc of the test's making, in a mount namespace of its own. So it finds a limit,
// and the machine's control groups stay as they are.
func TestANodeFitsItselfIntoItsContainer(t *testing.T) {
	if err := exec.Command("unshare", "--mount", "true").Run(); err != nil {
		t.Skipf("cannot make a mount namespace here: %v", err)
	}
	const limit = 400 << 20
	proc, cgroup := t.TempDir(), t.TempDir()
	drive.Must(t, os.Mkdir(filepath.Join(proc, "self"), 0o755))
	for path, text := range map[string]string{
		filepath.Join(proc, "self", "cgroup"):    "0::/\n",
		filepath.Join(proc, "self", "mountinfo"): fmt.Sprintf("30 23 0:26 / %s rw - cgroup2 cgroup2 rw\n", cgroup),
		filepath.Join(cgroup, "memory.max"):      fmt.Sprintln(limit),
	} {
		drive.Must(t, os.WriteFile(path, []byte(text), 0o644))
	}
	for name, c := range map[string]struct {
		environment     string
		goLimit, budget int
	}{
		"by itself":             {"GOMEMLIMIT=", limit * 4 / 5, limit / 4},
		"as the operator chose": {"GOMEMLIMIT=300MiB KAFKA_OTTLA_REQUEST_MEMORY_BYTES=200000000", 300 << 20, 200_000_000},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := startThrough(t, fmt.Sprintf(
				`exec env %s unshare --mount sh -c 'mount --bind "$0" /proc && exec "$@"' '%s' "$@"`, c.environment, proc))
			if log := cluster.Node(1).Log(); !strings.Contains(log, fmt.Sprintf("go_limit=%d\n", c.goLimit)) {
				t.Errorf("Go's limit is not %d", c.goLimit)
			}
			described, err := drive.Connect(t, cluster).Admin.DescribeBrokerConfigs(drive.Context(t), 1)
			drive.Must(t, err)
			var budget string
			for _, setting := range described[0].Configs {
				if setting.Key == "ottla.request.memory.bytes" {
					budget = setting.MaybeValue()
				}
			}
			if budget != fmt.Sprint(c.budget) {
				t.Errorf("the budget is %q, want %d", budget, c.budget)
			}
		})
	}
}
