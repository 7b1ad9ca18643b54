// Package harness runs real Ottla and Apache Kafka processes on loopback for the suites of this
// module.
//
// COMPAT_BROKER picks what [Start] and [Launch] run: "ottla" (the default), "kafka-4.4" or
// "kafka-3.9". Ottla is built from this repository, unless OTTLA_BINARY names a binary. The go
// command cannot see that dependency, so run these suites with -count=1.
package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// A Product is a broker implementation.
type Product string

// The products that the harness can run.
const (
	Ottla   Product = "ottla"
	Kafka44 Product = "kafka-4.4"
	Kafka39 Product = "kafka-3.9"
)

// Selected returns the product that COMPAT_BROKER names. [Launch] refuses an unknown one.
func Selected() Product {
	if name := os.Getenv("COMPAT_BROKER"); name != "" {
		return Product(name)
	}
	return Ottla
}

// IsKafka reports whether p is a release of Apache Kafka.
func (p Product) IsKafka() bool { return p == Kafka44 || p == Kafka39 }

// RepositoryRoot returns the directory that holds compat-tests, searching up from the working
// directory.
func RepositoryRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for {
		if _, err := os.Stat(filepath.Join(dir, "compat-tests", "go.mod")); err == nil {
			return dir, nil
		}
		parent := filepath.Dir(dir)
		if parent == dir {
			return "", errors.New("compat-tests not found: run from inside the repository")
		}
		dir = parent
	}
}

// OttlaBinary returns the path of the ottla binary, which it builds once per process.
func OttlaBinary() (string, error) { return buildOnce() }

var buildOnce = sync.OnceValues(buildOttla)

func buildOttla() (string, error) {
	if path := os.Getenv("OTTLA_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	root, err := RepositoryRoot()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, "bin", "compat")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	// Test packages run as separate processes. Under the lock the first one links the binary and
	// the others find it up to date.
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", fmt.Errorf("lock %s: %w", dir, err)
	}
	path := filepath.Join(dir, "ottla")
	build := exec.Command("go", "build", "-o", path, "./cmd/ottla")
	build.Dir = root
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build ottla: %w\n%s", err, output)
	}
	return path, nil
}

// KafkaCommand prepares a run of compat-tests/kafka/kafka with the jars of release, which is
// [Kafka44] or [Kafka39]. The first argument is a tool ("topics"), a main class or a .java file.
// Start the command with [Spawn] if it runs in the background.
func KafkaCommand(ctx context.Context, release Product, args ...string) *exec.Cmd {
	root, err := RepositoryRoot()
	script := filepath.Join(root, "compat-tests", "kafka", "kafka")
	choice := "KAFKA_RELEASE=" + strings.TrimPrefix(string(release), "kafka-")
	cmd := exec.CommandContext(ctx, script, args...)
	cmd.Env = append(os.Environ(), choice)
	cmd.Err = cmp.Or(err, Install("env", choice, script, "install"))
	return cmd
}

// RunKafkaTool runs one of Kafka 4.4's tools to its end with the given input, and returns its
// standard output. The error of a failed run includes both of its outputs.
func RunKafkaTool(ctx context.Context, input string, args ...string) (string, error) {
	var stdout, stderr strings.Builder
	cmd := KafkaCommand(ctx, Kafka44, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &stdout, &stderr
	if err := run(cmd); err != nil {
		return stdout.String(), fmt.Errorf("kafka %q: %w\n%s%s", args, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}
