package cli_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ottla-dev/ottla/cmd/internal/cli"
	"github.com/ottla-dev/ottla/internal/vfs"
)

// A terminal is a pseudo-terminal of the test's own.
type terminal struct {
	keyboard, device *os.File
	screen           *job
}

func openTerminal(t *testing.T) *terminal {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	check(t, err)
	check(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	check(t, err)
	device, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(t, err)
	term := &terminal{keyboard, device, &job{t: t, ended: make(chan struct{})}}
	go func() {
		defer close(term.screen.ended)
		_, _ = io.Copy(term.screen, keyboard) // the copy ends with EIO once the device is closed
	}()
	t.Cleanup(func() { term.close() })
	return term
}

// close returns all that was shown.
func (term *terminal) close() string {
	term.device.Close()
	<-term.screen.ended
	term.keyboard.Close()
	return term.screen.String()
}

func (term *terminal) answer(t *testing.T, prompt, secret string) {
	term.screen.await(prompt)
	eventually(t, "the echo to be off", func() bool {
		modes, err := unix.IoctlGetTermios(int(term.device.Fd()), unix.TCGETS)
		return err == nil && modes.Lflag&unix.ECHO == 0
	})
	fmt.Fprintln(term.keyboard, secret)
}

func TestRecordsCannotControlATerminal(t *testing.T) {
	sh, _ := start(t)
	const hostile = "é\x1b]0;x\a\r\u009b\u202e\xff\n"
	sh.ok("produce notes", hostile, "-k", hostile, "-H", hostile+"="+hostile)
	const escaped = `é\x1b]0;x\a\r\u009b\u202e\xff`
	for flags, want := range map[string]string{
		"-k -H":       fmt.Sprintf("%[1]s\t%[1]s=%[1]s\t%[1]s\r\n", escaped+`\n`),
		"--format %v": escaped + "\r\n",
	} {
		term := openTerminal(t)
		execute(within(t), sh.args("consume notes "+flags), term.device, term.device, term.device)
		if shown := term.close(); shown != want {
			t.Errorf("%s showed %q, want %q", flags, shown, want)
		}
	}
	sh.ok("consume notes").prints(hostile + "\n")
}

func TestPasswordsAreTypedUnseen(t *testing.T) {
	stranger, _, _ := startSecured(t)
	term, code := openTerminal(t), make(chan int, 1)
	go func() {
		args := stranger.args("user create alice -u admin --sasl-mechanism plain")
		code <- execute(within(t), args, term.device, term.device, term.device)
	}()
	term.answer(t, "New password of alice: ", "wonderland")
	term.answer(t, "Once more: ", "wonderland")
	term.answer(t, "Password of admin: ", "secret")
	if got, shown := <-code, term.close(); got != 0 || strings.Contains(shown, "wonderland") || strings.Contains(shown, "secret") {
		t.Fatalf("exit code %d, with %q", got, shown)
	}
	stranger.as("alice", "wonderland").ok("topic list")
}

func TestProgressShowsOnlyOnATerminal(t *testing.T) {
	sh, _ := start(t)
	if quiet := sh.fed("a\nb\nc\n").ok("produce notes"); quiet.stderr != "" {
		t.Errorf("without a terminal it wrote %q", quiet.stderr)
	}
	path := filepath.Join(t.TempDir(), "saved")
	file, err := os.Create(path)
	check(t, err)
	defer file.Close()
	term := openTerminal(t)
	execute(within(t), sh.args("consume notes"), nil, file, term.device)
	if shown := term.close(); !strings.Contains(shown, "consuming") || !strings.Contains(shown, "0/3") {
		t.Errorf("the terminal showed %q", shown)
	}
	if saved, _ := os.ReadFile(path); string(saved) != "a\nb\nc\n" {
		t.Errorf("saved %q", saved)
	}
}

func TestVerifyShowsItsProgress(t *testing.T) {
	dir, term := t.TempDir(), openTerminal(t)
	for _, partition := range []string{"orders-0", "orders-1"} {
		check(t, os.Mkdir(filepath.Join(dir, partition), 0o755))
		check(t, os.WriteFile(filepath.Join(dir, partition, "00000000000000000000.log"), nil, 0o644))
	}
	cmd := cli.NewLogCommand(vfs.OS())
	cmd.SetArgs([]string{"verify", dir + "/orders-0", dir + "/orders-1"})
	cmd.SetOut(term.device)
	cmd.SetErr(term.device)
	check(t, cmd.Execute())
	if shown := term.close(); !strings.Contains(shown, "1/2") || !strings.Contains(shown, "\r"+dir+"/orders-0: sound") {
		t.Errorf("the terminal showed %q", shown)
	}
}
