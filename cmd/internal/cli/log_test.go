package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/vfs"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/store"
	"github.com/ottla-dev/ottla/protocol/record"
)

const (
	orders  = "/data/orders-0"
	segment = orders + "/00000000000000000000.log"
)

// A stopped broker has orders-0 with three batches of 75 bytes, and the empty other-0.
type stopped struct {
	t    *testing.T
	disk *vfs.Mem
}

func newStopped(t *testing.T) stopped {
	s := stopped{t, vfs.NewMem(1)}
	cfg, _, err := config.New(map[string]string{"log.dirs": "/data"})
	s.must(err)
	dirs, err := store.OpenDirs(s.disk.Mount(), cfg.LogDirs, 1)
	s.must(err)
	logs, err := store.Open(dirs, store.Options{Config: cfg})
	s.must(err)
	_, err = logs.Create(log.ID{Topic: "other", TopicID: protocol.TopicID{2}}, cfg.Topic(nil))
	s.must(err)
	l, err := logs.Create(log.ID{Topic: "orders", TopicID: protocol.TopicID{1}}, cfg.Topic(nil))
	s.must(err)
	for i := range 3 {
		var builder record.Builder
		builder.Add(1000, nil, fmt.Appendf(nil, "\x1b[%dm", i), record.RecordHeader{Key: []byte("h")})
		_, err := l.AppendGuarded(builder.Build(), log.VerificationGuard{}, 4)
		s.must(err)
	}
	s.must(errors.Join(logs.Close(1), dirs.Close()))
	return s
}

func (s stopped) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// expect runs a command, and compares its output followed by its error.
func (s stopped) expect(args string, want ...string) {
	s.t.Helper()
	var out strings.Builder
	cmd := NewLogCommand(s.disk.Mount())
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetArgs(strings.Fields(args))
	cmd.SetOut(&out)
	if err := cmd.Execute(); err != nil {
		fmt.Fprintln(&out, "error:", err)
	}
	if got := out.String(); got != strings.Join(want, "\n")+"\n" {
		s.t.Fatalf("ottla log %s printed:\n%swant:\n%s", args, got, strings.Join(want, "\n"))
	}
}

const damage = "  00000000000000000000.log: 75 bytes from byte 75 (offsets 1 to 1): a batch fails its checksum"

func TestVerifyNamesTheDamage(t *testing.T) {
	s := newStopped(t)
	s.expect("verify "+orders, orders+": sound")
	s.must(s.disk.Rot(segment, 140))
	s.expect("verify /data", orders+": DAMAGED", damage,
		"/data/other-0: sound; it has no checkpoint, so a flaw at its end may be a write that a crash cut short",
		"error: 1 of 2 partitions are damaged or cannot be read")
}

func TestRepairGivesUpOnlyTheDamageAndOnlyWhenTold(t *testing.T) {
	s := newStopped(t)
	s.expect("repair --apply "+orders, orders+": sound, so nothing was changed")
	s.must(s.disk.Rot(segment, 140))
	s.expect("repair "+orders, orders+": DAMAGED", damage, "Nothing was changed. Add --apply to give up these records for good.")

	running, err := store.OpenDirs(s.disk.Mount(), []string{"/data"}, 1)
	s.must(err)
	s.expect("repair --apply "+orders, "error: lock /data/.lock: locked by another broker: stop it first")
	s.must(running.Close())

	s.expect("repair --apply "+orders, orders+": gave up", damage, "Start the broker to serve the rest.")
	s.expect("verify "+orders, orders+": sound")
	s.expect("dump --from 1 "+orders, "00000000000000000000.log",
		"  offsets=1-1 position=75 bytes=61 records=0 leader_epoch=4 timestamp=-1 codec=uncompressed",
		"  offsets=2-2 position=136 bytes=75 records=1 leader_epoch=4 timestamp=1000 codec=uncompressed")
}

func TestDumpEscapesRecordsAndGoesOnAfterDamage(t *testing.T) {
	s := newStopped(t)
	s.must(s.disk.Rot(segment, 70))
	s.expect("dump --records --to 1 "+orders, "00000000000000000000.log",
		"  DAMAGED: 75 bytes from byte 0 (offsets 0 to 0): a batch fails its checksum",
		"  offsets=1-1 position=75 bytes=75 records=1 leader_epoch=4 timestamp=1000 codec=uncompressed",
		`    offset=1 timestamp=1000 key=null value="\x1b[1m" "h":null`,
		"error: the partition is damaged")
}

func TestLogCommandsPrintJSON(t *testing.T) {
	s := newStopped(t)
	s.must(s.disk.Rot(segment, 140))
	const flaw = `{"file":"00000000000000000000.log","position":75,"bytes":75,"first_offset":1,"last_offset":1,` +
		`"reason":"a batch fails its checksum"}`
	s.expect("dump -o json --records --from 1 "+orders, `{"damage":`+flaw+`}`,
		`{"batch":{"file":"00000000000000000000.log","first_offset":2,"last_offset":2,"position":150,"bytes":75,"records":1,`+
			`"leader_epoch":4,"timestamp":1000,"codec":"uncompressed","transactional":false,"producer":null,"marker":null}}`,
		`{"record":{"offset":2,"timestamp":1000,"key":null,"value":"\u001b[2m","headers":[{"key":"h","value":null}]}}`,
		"error: the partition is damaged")

	indented := func(compact string) string {
		var out bytes.Buffer
		s.must(json.Indent(&out, []byte(compact), "", "  "))
		return out.String()
	}
	damaged := `{"path":"/data/orders-0","status":"damaged","has_checkpoint":true,"damage":[` + flaw + `]}`
	s.expect("verify -o json /data",
		indented(`[`+damaged+`,{"path":"/data/other-0","status":"sound","has_checkpoint":false,"damage":[]}]`),
		"error: 1 of 2 partitions are damaged or cannot be read")
	s.expect("repair -o json "+orders, indented(damaged))
	s.expect("repair -o json --apply "+orders, indented(`{"path":"/data/orders-0","status":"repaired","damage":[`+flaw+`]}`))
}

func TestAnInterruptedLogCommandHasItsExitCode(t *testing.T) {
	s := newStopped(t)
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	for _, name := range []string{"verify", "dump"} {
		cmd := NewLogCommand(s.disk.Mount())
		cmd.SetArgs([]string{name, orders})
		cmd.SetOut(io.Discard)
		cmd.SetErr(io.Discard)
		if err := cmd.ExecuteContext(ctx); ExitCode(err) != exitInterrupted {
			t.Errorf("ottla log %s: exit code %d, with %v", name, ExitCode(err), err)
		}
	}
}

func TestAWrongDirectoryIsRefused(t *testing.T) {
	s := newStopped(t)
	s.expect("verify /missing", "error: readdir /missing: no such file or directory")
	s.expect("dump /data", `error: "/data" is not a partition's directory: it has no segments`)
	s.expect("repair --apply /data", `error: "/data" is not in one of Ottla's data directories`)
	s.expect("dump --from 3 --to 2 "+orders, "error: --from must not be negative, nor --to below it")
}
