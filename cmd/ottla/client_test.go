package main

import (
	"strings"
	"syscall"
	"testing"

	"github.com/ottla-dev/ottla/broker/brokertest"
)

func TestClientCommandsEndTheProcessWithTheirOwnCodes(t *testing.T) {
	t.Parallel()
	address := brokertest.Start(t).Addr()
	client := func(line string) *process {
		return start(t, t.TempDir(), append(strings.Fields(line), "-b", address)...)
	}
	for line, want := range map[string]int{"produce notes hello": 0, "topic list --bogus": 2, "topic describe absent": 5} {
		if p := client(line); p.exitCode() != want {
			t.Fatalf("%s: exit code %d, want %d, with %q", line, p.exitCode(), want, p.stderr.String())
		}
	}
	follower := client("consume notes --follow")
	follower.await(&follower.stdout, "hello")
	if err := follower.cmd.Process.Signal(syscall.SIGINT); err != nil || follower.exitCode() != 0 {
		t.Errorf("after SIGINT: %v, with %q", err, follower.stderr.String())
	}
}
