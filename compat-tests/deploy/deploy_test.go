// Package deploy_test installs and starts Ottla in the ways that the README and
// docs/guides/deployment.md describe. It takes the commands and settings from the files that users get.
package deploy_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func inRepository(t *testing.T, path string) string {
	t.Helper()
	root, err := harness.RepositoryRoot()
	drive.Must(t, err)
	return filepath.Join(root, path)
}

func ottlaBinary(t *testing.T) string {
	t.Helper()
	path, err := harness.OttlaBinary()
	drive.Must(t, err)
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	drive.Must(t, err)
	return string(data)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	drive.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	drive.Must(t, os.WriteFile(path, []byte(content), 0o700))
}

// find returns the first group of a pattern in a file of the repository.
func find(t *testing.T, file, pattern string) string {
	t.Helper()
	m := regexp.MustCompile("(?m)" + pattern).FindStringSubmatch(read(t, inRepository(t, file)))
	if m == nil {
		t.Fatalf("%s has nothing like %s", file, pattern)
	}
	return m[1]
}

// codeBlock returns the first block of a page that has text in it.
func codeBlock(t *testing.T, page, text string) string {
	t.Helper()
	return find(t, page, "^```\\w+\n([^`]*"+regexp.QuoteMeta(text)+"[^`]*)\n```")
}

// command prepares a run in dir with the given variables, and none of the caller's own for Ottla.
func command(dir string, variables []string, name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir = dir
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "KAFKA_") || strings.HasPrefix(pair, "OTTLA_") || strings.HasPrefix(pair, "CLUSTER_ID=")
	}), variables...)
	return cmd
}

func shell(dir string, variables []string, script string) *exec.Cmd {
	return command(dir, variables, "bash", "-e", "-o", "pipefail", "-c", script)
}

func awaitOutput(t *testing.T, p *drive.Program, text string) {
	t.Helper()
	drive.Eventually(t, func(context.Context) error {
		p.MustBeRunning()
		if !strings.Contains(p.Stdout(), text) {
			return errors.New("it has not printed " + text)
		}
		return nil
	})
}

func wantAll(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is not in:\n%s", part, got)
		}
	}
}

// wantFailure runs a command that must fail, and say why.
func wantFailure(t *testing.T, cmd *exec.Cmd, reason string) {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err == nil {
		t.Errorf("%v succeeded", cmd.Args)
	}
	wantAll(t, string(output), reason)
}
