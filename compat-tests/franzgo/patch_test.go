package franzgo

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
)

const module = "github.com/twmb/franz-go"

// races are those in franz-go's tests themselves, with the line that fixes each.
var races = []struct{ file, racy, fixed string }{
	// Test848RegexBrokerResolves stops polling once it has seen as many topics as it wants, but it also
	// consumes __consumer_offsets, and counts that. So it fails whenever the brokers of its two topics
	// answer in different polls. The fixed loop waits for the wanted topics themselves.
	{
		"consumer_test.go", "for len(seen) < len(want) && ctx.Err() == nil {",
		"for slices.ContainsFunc(want, func(topic string) bool { return !seen[topic] }) && ctx.Err() == nil {",
	},
	// TestReadersWaitForFirstPartitions uses no broker. It expects a batch to have counted one load
	// error, while the client's own attempts to load metadata may count more.
	{
		"producer_sweep_test.go", "if len(r.batches) != 1 || r.batches[0].tries.Load() != 1 {",
		"if len(r.batches) != 1 || r.batches[0].tries.Load() < 1 {",
	},
}

// fixRaces returns a flag for go test that replaces franz-go with a fixed copy.
func fixRaces(t *testing.T) string {
	dir := t.TempDir()
	original := strings.TrimSpace(drive.Run(t, exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module)))
	copied := filepath.Join(dir, "franz-go")
	drive.Must(t, os.CopyFS(copied, os.DirFS(original)))

	for _, race := range races {
		path := filepath.Join(copied, "pkg", "kgo", race.file)
		source, err := os.ReadFile(path)
		drive.Must(t, err)
		if strings.Count(string(source), race.racy) != 1 {
			t.Fatalf("this franz-go no longer has one %q: update or remove the patch", race.racy)
		}
		drive.Must(t, os.WriteFile(path, []byte(strings.Replace(string(source), race.racy, race.fixed, 1)), 0o644))
	}

	for _, name := range []string{"go.mod", "go.sum"} {
		content, err := os.ReadFile(filepath.Join("..", name))
		drive.Must(t, err)
		drive.Must(t, os.WriteFile(filepath.Join(dir, name), content, 0o644))
	}
	modfile := filepath.Join(dir, "go.mod")
	drive.Run(t, exec.Command("go", "mod", "edit", "-replace", module+"="+copied, modfile))
	return "-modfile=" + modfile
}
