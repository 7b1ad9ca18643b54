package guides

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// A terminal is one bash process. As in a reader's terminal, variables, functions and background
// jobs last from one block to the next. All of its processes are killed when the test ends.
//
// Every command of a block must succeed, not only the last, unless the scenario expects a failure.
// As with "set -e", a command before && or in a condition does not count.
type terminal struct {
	t     *testing.T
	page  *page
	ports *ports
	tools string // a directory with ottla and Kafka's tools, for PATH
	dir   string // where the shell began

	group   int // the id of the process group
	input   io.Writer
	reports *os.File // after each script, the shell writes a line with the statuses of its failed commands
	scripts string   // a directory for each script and its output
	count   int      // of the scripts so far
	script  string   // the latest
}

func newTerminal(t *testing.T, p *page, tools string) *terminal {
	first := &terminal{t: t, page: p, ports: newPorts(t), tools: tools, dir: t.TempDir()}
	first.open()
	return first
}

// another opens a second terminal in the same directory.
func (sh *terminal) another() *terminal {
	second := &terminal{t: sh.t, page: sh.page, ports: sh.ports, tools: sh.tools, dir: sh.dir}
	second.open()
	return second
}

func (sh *terminal) open() {
	t := sh.t
	sh.scripts = t.TempDir()

	// The keeper leads the process group, and kills that group when its input ends. Its input also
	// ends if the test's process is killed or times out, so no node outlives the test.
	keeper := exec.Command("sh", "-c", "trap '' INT; read -r _; kill -KILL 0")
	keeper.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := keeper.StdinPipe()
	drive.Must(t, err)
	drive.Must(t, keeper.Start())
	sh.group = keeper.Process.Pid

	reports, reporter, err := os.Pipe()
	drive.Must(t, err)
	defer reporter.Close()
	sh.reports = reports
	bash := exec.Command("bash", "-o", "pipefail", "-o", "errtrace")
	bash.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: sh.group}
	bash.Dir, bash.Env, bash.ExtraFiles = sh.dir, sh.environment(), []*os.File{reporter}
	sh.input, err = bash.StdinPipe()
	drive.Must(t, err)
	drive.Must(t, bash.Start())
	t.Cleanup(func() {
		lifeline.Close()
		// Every child has inherited the pipe, so its end means that none can still write a file.
		_ = reports.SetReadDeadline(time.Now().Add(drive.Patience))
		_, _ = io.Copy(io.Discard, reports)
		reports.Close()
		_, _ = keeper.Wait(), bash.Wait() // both were killed
		if t.Failed() {
			sh.showLogs()
		}
	})
	sh.send(`trap : INT; trap 'failures+=" $?"' ERR`)
}

// environment has none of the caller's variables for Ottla, and keeps clients off the default port.
func (sh *terminal) environment() []string {
	variables := slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "KAFKA_") || strings.HasPrefix(pair, "OTTLA_") || strings.HasPrefix(pair, "CLUSTER_ID=")
	})
	return append(variables, "PATH="+sh.tools+":"+os.Getenv("PATH"), "no_proxy=*",
		"OTTLA_BOOTSTRAP_SERVER="+sh.ports.replace("localhost:9092"))
}

// showLogs shows the logs of the nodes that blocks have started in the background.
func (sh *terminal) showLogs() {
	logs, _ := filepath.Glob(filepath.Join(sh.dir, "*.log"))
	for _, log := range logs {
		sh.t.Logf("%s ends with:\n%s", filepath.Base(log), drive.Tail(read(sh.t, log)))
	}
}

func (sh *terminal) send(line string) {
	_, err := fmt.Fprintln(sh.input, line)
	drive.Must(sh.t, err)
}

func (sh *terminal) file(extension string) string {
	return filepath.Join(sh.scripts, strconv.Itoa(sh.count)+extension)
}

// begin has the shell run a script, and does not wait for it.
func (sh *terminal) begin(script string) {
	sh.count++
	sh.script = script
	// The final ":" keeps the failure of the last command from counting again as that of "source".
	write(sh.t, sh.file(".sh"), sh.ports.replace(script)+"\n:\n")
	write(sh.t, sh.file(".out"), "")
	sh.send(fmt.Sprintf(`failures=; source '%s' </dev/null >>'%s' 2>&1; echo "$failures" >&3`, sh.file(".sh"), sh.file(".out")))
}

// output returns what the latest script has printed so far, to both of its outputs.
func (sh *terminal) output() string { return read(sh.t, sh.file(".out")) }

// end waits for the latest script, and returns the exit statuses of its failed commands.
func (sh *terminal) end() (failures string) {
	sh.t.Helper()
	drive.Must(sh.t, sh.reports.SetReadDeadline(time.Now().Add(drive.Patience)))
	line, err := bufio.NewReader(sh.reports).ReadString('\n')
	if err != nil {
		sh.t.Fatalf("%s\ndid not end (%v), and printed:\n%s", sh.script, err, sh.output())
	}
	return strings.TrimSpace(line)
}

func (sh *terminal) wantEnd(failures string, printed []string) string {
	sh.t.Helper()
	if got := sh.end(); got != failures {
		sh.t.Fatalf("%s\nfailed with [%s], want [%s], and printed:\n%s", sh.script, got, failures, sh.output())
	}
	wantAll(sh.t, sh.output(), printed...)
	return sh.output()
}

// run types the block that has the given text. The block must succeed, and print all of printed.
func (sh *terminal) run(text string, printed ...string) string {
	sh.t.Helper()
	return sh.do(sh.page.take(sh.t, text), printed...)
}

// runFailing is like run, for a block in which exactly one command must fail with the given status.
func (sh *terminal) runFailing(text string, status int, printed ...string) {
	sh.t.Helper()
	sh.begin(sh.page.take(sh.t, text))
	sh.wantEnd(strconv.Itoa(status), printed)
}

// serve types a block whose last command is a server, and waits until that prints ready. The flags
// are added to that command, to move it off its default ports.
func (sh *terminal) serve(text, flags, ready string) {
	sh.t.Helper()
	sh.begin(sh.page.take(sh.t, text) + " " + flags)
	drive.Eventually(sh.t, func(context.Context) error { return lacks(sh.output(), sh.ports.replace(ready)) })
}

// interrupt presses Ctrl-C. The server must then exit with 0, having printed all of printed.
func (sh *terminal) interrupt(printed ...string) {
	sh.t.Helper()
	drive.Must(sh.t, syscall.Kill(-sh.group, syscall.SIGINT))
	sh.wantEnd("", printed)
}

// do runs the scenario's own commands, which must succeed and print all of printed.
func (sh *terminal) do(script string, printed ...string) string {
	sh.t.Helper()
	sh.begin(script)
	return sh.wantEnd("", printed)
}

// try runs the scenario's own commands, which may fail, and returns what they print.
func (sh *terminal) try(script string) string {
	sh.t.Helper()
	sh.begin(script)
	sh.end()
	return sh.output()
}

// await tries a script until it prints all of printed.
func (sh *terminal) await(script string, printed ...string) {
	sh.t.Helper()
	drive.Eventually(sh.t, func(context.Context) error { return lacks(sh.try(script), printed...) })
}

// use puts the terminal on the machine of a node: it enters the directory with the node's
// server.properties and data, and the default ports become the node's.
func (sh *terminal) use(n *harness.Node) {
	sh.ports.assign("localhost:9092", n.Addr())
	sh.ports.assign("localhost:9644", n.MetricsAddr())
	sh.do(fmt.Sprintf("cd '%s' && export OTTLA_BOOTSTRAP_SERVER=localhost:9092", filepath.Dir(n.DataDir())))
}
