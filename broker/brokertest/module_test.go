package brokertest_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
)

// The module in testdata/shop gets what a user's has: a requirement on Ottla, and nothing else.
func TestAnotherModuleCanUseThePackage(t *testing.T) {
	t.Parallel()
	root, err := filepath.Abs("../..")
	check(t, err)
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/shop")))
	sums, err := os.ReadFile(filepath.Join(root, "go.sum"))
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "go.sum"), sums, 0o644))
	check(t, os.WriteFile(filepath.Join(dir, "go.mod"), fmt.Appendf(nil, `module example.com/shop
go 1.26.0
require github.com/ottla-dev/ottla v0.0.0
replace github.com/ottla-dev/ottla => %q
`, root), 0o644))

	args := []string{"test", "-mod=mod", "-vet=off", "-count=1", "-timeout=2m", "-v"}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race") // to reuse what has been compiled for this test
	}
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOPROXY=off", "GOWORK=off")
	out, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(out), "--- PASS: TestOrderOutlivesItsLeader") {
		t.Fatalf("go test: %v\n%s", err, out)
	}
}
