package cli_test

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/broker/brokertest"
)

func TestConsumeReadsBetweenFromAndTo(t *testing.T) {
	sh, _ := start(t)
	var lines strings.Builder
	now := time.Now()
	for i := range 5 { // from five hours ago to one
		fmt.Fprintf(&lines, `{"value": "%d", "timestamp": %d}`+"\n", i, now.Add(time.Duration(i-5)*time.Hour).UnixMilli())
	}
	sh.fed(lines.String()).ok("produce hours --input json")
	for flags, want := range map[string]string{
		"":                          "01234",
		"--from 3":                  "34",
		"--from -2":                 "34",
		"--from -99 --to 2":         "01",
		"--from 99":                 "",
		"--from 1 -n 2":             "12",
		"--from 210m --to 90m":      "23",
		"--from 1m":                 "",
		"--from 1969-07-20 --to -4": "0",
		"--to " + now.Add(-270*time.Minute).Format(time.RFC3339): "0",
	} {
		sh.ok("consume hours --format %v " + flags).prints(want)
	}
	sh.ok("consume hours -n 1 --meta").prints(
		"hours\t0\t0\t" + now.Add(-5*time.Hour).Format("2006-01-02T15:04:05.000Z07:00") + "\t0\n")
	sh.run("consume absent").exits(5, "does not exist")
	sh.run("consume hours -p 4").exits(5, "no partition 4")
}

func TestConsumeReadsEveryPartitionOfEveryTopicOnce(t *testing.T) {
	sh, cluster := start(t, brokertest.Nodes(3))
	var lines strings.Builder
	for i := range 3000 {
		fmt.Fprintf(&lines, "%d:v\n", i)
	}
	for _, topic := range []string{"a", "b"} {
		cluster.CreateTopic(topic, 7)
		sh.fed(lines.String()).ok("produce --key-separator :", topic)
	}
	read, seen := strings.Fields(sh.ok(`consume a b --format %t%k\n`).stdout), map[string]bool{}
	for _, key := range read {
		seen[key] = true
	}
	if len(read) != 6000 || len(seen) != 6000 {
		t.Errorf("read %d records, of which %d differ", len(read), len(seen))
	}
	partitions := []byte(sh.ok("consume a -p 2,5 --format %p").stdout)
	slices.Sort(partitions)
	if got := string(slices.Compact(partitions)); got != "25" {
		t.Errorf("read the partitions %q, want 2 and 5", got)
	}
}

func TestConsumeEndsThoughTheLastOffsetsYieldNothing(t *testing.T) {
	sh, cluster := start(t)
	cluster.CreateTopic("ledger", 1)
	write := func(id string) *kgo.Client {
		client := connect(t, cluster, kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute), kgo.DefaultProduceTopic("ledger"))
		check(t, client.BeginTransaction())
		check(t, client.ProduceSync(within(t), kgo.StringRecord(id)).FirstErr())
		return client
	}
	check(t, write("committed").EndTransaction(within(t), kgo.TryCommit))
	eventually(t, "the commit", func() bool { return sh.ok("consume ledger --read-committed").has("committed") })

	// The last stable offset comes to lie between an aborted record and its marker.
	aborted := write("aborted")
	write("open")
	check(t, aborted.EndTransaction(within(t), kgo.TryAbort))
	eventually(t, "the abort", func() bool { return sh.ok("topic describe ledger").has("0 1 1 1 0 5") })
	sh.ok("consume ledger --read-committed").prints("committed\n")
	sh.run("consume ledger").exits(0, "an open transaction holds back", "ledger-0 from offset 3").prints("committed\n")
	sh.ok("consume ledger --read-uncommitted").prints("committed\naborted\nopen\n")
	sh.ok("consume ledger --read-committed=false").prints("committed\naborted\nopen\n")
	sh.run("consume ledger --read-committed --read-uncommitted").exits(2)
}

func TestFollowSeesNewRecordsAndPartitionsUntilInterrupted(t *testing.T) {
	sh, _ := start(t)
	sh.ok("produce feed older old")
	follower := sh.background("consume feed --from -1 --follow")
	follower.await("old\n")
	sh.ok("produce feed new")
	follower.await("new\n")
	sh.ok("topic alter feed -p 2")
	sh.ok("produce feed added -p 1")
	follower.await("added\n")
	follower.interrupt()
	follower.exits(0)
	if follower.String() != "old\nnew\nadded\n" {
		t.Errorf("printed %q", follower)
	}
}

func TestFollowEndsWithItsTopic(t *testing.T) {
	sh, _ := start(t)
	sh.ok("produce feed one")
	follower := sh.background("consume feed --follow")
	follower.await("one")
	sh.ok("topic delete feed")
	follower.exits(5)
}

func TestGroupCommitsOnlyWhatWasPrinted(t *testing.T) {
	sh, _ := start(t)
	sh.ok("produce jobs a b c d")
	sh.ok("consume jobs -g workers -n 1").prints("a\n")

	// As in "ottla consume | true", the reader is gone.
	reader, closed, err := os.Pipe()
	check(t, err)
	defer closed.Close()
	reader.Close()
	if code := execute(within(t), sh.args("consume jobs -g workers"), nil, closed, io.Discard); code != 0 {
		t.Errorf("a closed pipe gave %d", code)
	}
	sh.ok("consume jobs -g workers -n 2").prints("b\nc\n")
	sh.ok("consume jobs -g latecomers --from -1 -n 1").prints("d\n")
}
