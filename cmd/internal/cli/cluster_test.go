package cli_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/ottla-dev/ottla/broker"
	"github.com/ottla-dev/ottla/broker/brokertest"
)

func TestStatusAndHealthFollowAnOutage(t *testing.T) {
	sh, cluster := start(t, brokertest.Nodes(3), brokertest.Setting("broker.rack", "east"))
	sh.ok("topic create loose -p 3")
	sh.ok("topic create strict --set min.insync.replicas=3")
	sh.ok("topic create lone -r 1")
	lost := cluster.Leader("lone", 0) // Leader waits until every broker knows the three topics
	sh.ok("cluster health --wait 1m").prints("Healthy: 3 brokers up, 5 partitions in sync.\n")
	sh.ok("cluster status").shows("Topics: 3 Partitions: 5", fmt.Sprintf("%d %s east up", lost.ID(), lost.Addr()), "active")

	lost.Kill()
	for partition := range int32(3) {
		cluster.Leader("loose", partition) // wait until both survivors know the leader
	}
	eventually(t, "the controller to be missed", func() bool { return sh.run("cluster health").has("controller_down") })
	sh.ok("cluster status").shows(fmt.Sprintf("%d %s east down 0 5 - -", lost.ID(), lost.Addr()), fmt.Sprint(lost.ID(), " down"))
	sh.run("cluster health -o json").exits(7).shows(`"healthy": false`,
		fmt.Sprintf(`"kind": "broker_down", "subjects": [ "%d" ]`, lost.ID()),
		`"kind": "no_leader", "subjects": [ "lone-0" ]`,
		`"kind": "under_min_isr", "subjects": [ "strict-0" ]`,
		`"kind": "under_replicated", "subjects": [ "loose-0", "loose-1", "loose-2" ]`)

	// The only seed is away at first.
	waiter := shellFor(t, lost.Addr()).background("cluster health --wait 1m")
	shellFor(t, lost.Addr()).run("cluster health --wait 10ms").exits(3)
	lost.Restart()
	waiter.exits(0)
}

func TestHealthNamesALogDirectoryThatFailedAndTheFix(t *testing.T) {
	second := filepath.Join(t.TempDir(), "disk")
	b, err := broker.Start(within(t), broker.Options{Logger: slog.New(slog.DiscardHandler), Settings: map[string]string{
		"listeners": "PLAINTEXT://127.0.0.1:0", "log.dirs": t.TempDir() + "," + second, "ottla.metrics.listen": "off",
	}})
	check(t, err)
	defer b.Close() // its error is about the failed directory
	sh := shellFor(t, b.Addr())
	check(t, os.Rename(second, second+".gone"))
	eventually(t, "the directory to be missed", func() bool { return sh.run("cluster health").has("disk_offline") })
	sh.run("cluster health").exits(7).shows("1:"+second, "To fix disk_offline")
	sh.run("cluster health -o json").exits(7).shows(
		fmt.Sprintf(`"kind": "disk_offline", "subjects": [ "1:%s" ], "fix":`, second))
}

func TestHealthMissesTheQuorum(t *testing.T) {
	sh, cluster := start(t, brokertest.Nodes(3))
	cluster.Node(1).Kill()
	cluster.Node(2).Kill()
	eventually(t, "the quorum to be missed", func() bool {
		r := sh.with("--timeout", "2s").run("cluster health")
		return r.code == 7 && r.has("no_controller")
	})
}
