package main

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/internal/testkit"
)

// The tests run the test binary itself as ottla, so that signals and exit codes are real.
const beOttla = "OTTLA_TEST_RUN_MAIN"

// testTimeout only turns a hang into a failure.
const testTimeout = 2 * time.Minute

func TestMain(m *testing.M) {
	if os.Getenv(beOttla) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr testkit.LogBuffer
	exited         chan struct{}
}

// start runs ottla in dir. As in a shell, leading NAME=value arguments are its environment.
func start(t *testing.T, dir string, args ...string) *process {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	env := []string{beOttla + "=1", "GORACE=atexit_sleep_ms=0"}
	for len(args) > 0 && strings.HasPrefix(args[0], "KAFKA_") {
		env, args = append(env, args[0]), args[1:]
	}
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	p := &process{t: t, cmd: exec.CommandContext(ctx, self, args...), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = dir, env, &p.stdout, &p.stderr
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // exitCode reports the outcome
	}()
	t.Cleanup(func() {
		cancel()
		<-p.exited
	})
	return p
}

// await waits until the process has written want, and returns the rest of that line.
func (p *process) await(o *testkit.LogBuffer, want string) string {
	p.t.Helper()
	for exited := false; ; {
		if _, after, found := strings.Cut(o.String(), want); found && strings.Contains(after, "\n") {
			rest, _, _ := strings.Cut(after, "\n")
			return rest
		}
		if exited {
			p.t.Fatalf("ottla ended without writing %q:\n%s", want, &p.stderr)
		}
		select {
		case <-p.exited:
			exited = true
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func (p *process) address() string {
	p.t.Helper()
	return p.await(&p.stdout, "Ottla is ready on ")
}

func (p *process) signal(s syscall.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(s); err != nil {
		p.t.Fatalf("%v\n%s", err, &p.stderr)
	}
}

func (p *process) exitCode() int {
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// succeeds waits for a clean exit and returns the standard output.
func (p *process) succeeds() string {
	p.t.Helper()
	if code := p.exitCode(); code != 0 {
		p.t.Fatalf("exit code %d:\n%s", code, &p.stderr)
	}
	return p.stdout.String()
}

func (p *process) stop() string {
	p.t.Helper()
	p.signal(syscall.SIGTERM)
	return p.succeeds()
}

// failsWith checks that the process says nothing but one line with each of the wanted parts.
func (p *process) failsWith(wants ...string) {
	p.t.Helper()
	code, message := p.exitCode(), p.stderr.String()
	missing := slices.ContainsFunc(wants, func(want string) bool { return !strings.Contains(message, want) })
	if code != 1 || missing || p.stdout.String() != "" || !strings.HasPrefix(message, "ottla: ") ||
		strings.Count(message, "\n") != 1 || strings.ContainsAny(message, "\x1b") ||
		strings.Contains(message, "hunter2") {
		p.t.Errorf("%q: want exit code 1 and one line with %q; got %d, %q and:\n%s",
			p.cmd.Args[1:], wants, code, &p.stdout, message)
	}
}

// contents maps every path below dir to what the file holds.
func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && !entry.IsDir() {
			data, err = os.ReadFile(path)
		}
		files[path] = string(data)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644))
	if err != nil {
		t.Fatal(err)
	}
}

// occupy holds a port until the test ends.
func occupy(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener.Addr().String()
}

func TestVersionAndHelp(t *testing.T) {
	for args, want := range map[string]string{
		"version": "ottla ", "--version": "ottla ", "--help": "recover-quorum", "dev --help": "--brokers",
	} {
		if got := start(t, t.TempDir(), strings.Fields(args)...).succeeds(); !strings.Contains(got, want) {
			t.Errorf("ottla %s printed %q", args, got)
		}
	}
}

func TestMistakesGetOneLineAndChangeNothing(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "bad.properties"), "node.id=1\r\nnum.partitions=many\r\n")
	writeFile(t, filepath.Join(dir, "twice.json"), `{"num": {"partitions": 2}, "num": {"io.threads": 2}}`)
	for args, want := range map[string]string{
		"twice.json":                                     `the key "num" is given twice`,
		"bad.properties":                                 `bad.properties:2: num.partitions is "many"`,
		"serve --config missing.yaml":                    "cannot read the settings file missing.yaml",
		"-c bad.properties bad.properties":               "more than one settings file",
		"versio":                                         "did you mean version?",
		"--ssl.key.password=hunter2":                     "unknown flag",
		"--\x1b[2J":                                      `--\x1b[2J`,
		"--override ssl.key.password=hunter2":            "ssl.key.password is a security setting",
		"--override a=b key.password=hunter2":            "--override key.password=VALUE",
		"KAFKA_LISTENERS=SASL_SSL://:0":                  "listener SASL_SSL needs a key",
		"--data-dir=":                                    "--data-dir is empty",
		"--listen 9092":                                  "--listen is",
		"--log-level loud":                               "debug, info, warn or error",
		"--log-format xml":                               "text or json",
		"dev --brokers 0":                                "from 1 to 16",
		"dev --listen localhost:65533":                   "a port from 1 to 65530",
		"dev --metrics-listen off --override log.dirs=x": "ottla dev chooses log.dirs",
		"recover-quorum":                                 "holds no controller's metadata",
	} {
		start(t, dir, strings.Fields(args)...).failsWith(want)
	}
	if files := contents(t, dir); len(files) != 3 {
		t.Errorf("files were left behind: %q", files)
	}
}
