package cli_test

import (
	"fmt"
	"testing"

	"github.com/ottla-dev/ottla/broker/brokertest"
)

func TestTopicsAreCreatedListedAndDeleted(t *testing.T) {
	sh, _ := start(t)
	sh.ok("topic list -o json").json(`[]`)
	sh.ok("topic create orders -p 12 --dry-run").prints("Would create topic orders (12 partitions, 1 replica).\n")
	sh.ok("topic create orders orders -p 12").prints("Created topic orders (12 partitions, 1 replica).\n")
	sh.run("topic create orders a-longer-name").exits(6, `topic "orders"`).shows("Created topic a-longer-name")
	sh.ok("topic create orders --if-not-exists -o json").json(
		`{"dry_run": false, "results": [{"name": "orders", "status": "unchanged", "detail": "it exists"}]}`)
	sh.run("topic create wide -r 3").exits(1, "INVALID_REPLICATION_FACTOR")
	sh.run("topic create none -p 0").exits(1, "INVALID_PARTITIONS")
	sh.ok("topic list").prints(`TOPIC          PARTITIONS  REPLICAS
a-longer-name  1           1
orders         12          1
`)

	sh.ok("produce orders a b c")
	sh.ok("topic delete orders --dry-run").shows("Would delete topic orders (12 partitions, up to 3 records).")
	sh.ok("topic delete orders").shows("Deleted topic orders (ottla topic undelete brings it back until 2")
	sh.run("topic delete orders").exits(5, "it does not exist")
	sh.run("topic describe orders").exits(5, `topic "orders" does not exist`)
	sh.ok("topic delete orders --if-exists")
	sh.ok("topic list -o json").json(`[{"name": "a-longer-name", "partitions": 1, "replicas": 1, "internal": false}]`)
}

func TestInternalTopicsAreHiddenAndNotDeleted(t *testing.T) {
	sh, _ := start(t)
	sh.run("group describe any").exits(5)
	sh.ok("topic list").lacks("__consumer_offsets")
	sh.run("topic delete __consumer_offsets").exits(1, "the cluster's own state")
	sh.ok("topic list --internal").shows("__consumer_offsets")
}

func TestDescribeShowsOffsetsSizesAndSettings(t *testing.T) {
	sh, _ := start(t, brokertest.Setting("log.retention.bytes", "4096"))
	sh.ok("topic create orders -p 2 --set cleanup.policy=compact,delete")
	sh.ok("produce orders v -k k -p 1")
	sh.ok("topic describe orders").shows("Partitions: 2", "0 1 1 1 0 0 0B", "1 1 1 1 0 1 70B",
		"cleanup.policy compact,delete topic", "retention.bytes 4096 broker").lacks("segment.ms")
	sh.ok("topic describe orders --all-settings").shows("segment.ms 604800000 default")
	sh.ok("topic describe orders -o json").shows(`"partition": 1, "leader": 1, "replicas": [ 1 ], "isr": [ 1 ], ` +
		`"start_offset": 0, "end_offset": 1, "bytes": 70`)
}

func TestDescribeWorksWithoutALeader(t *testing.T) {
	sh, cluster := start(t, brokertest.Nodes(3))
	sh.ok("topic create orders -r 1")
	leader := cluster.Leader("orders", 0)
	leader.Stop()
	eventually(t, "the partition to lose its leader", func() bool {
		return sh.ok("topic describe orders").has(fmt.Sprintf("SIZE 0 - %d - - - -", leader.ID()))
	})
}

func TestAlterChangesAllOrNothing(t *testing.T) {
	sh, _ := start(t)
	sh.ok("topic create orders -p 2 --set retention.ms=1000")
	const line = "topic alter orders --set segment.ms=5000 --unset retention.ms"
	sh.ok(line+" -p 3 --dry-run").shows("segment.ms 604800000 5000", "retention.ms 1000 (default)", "partitions 2 3",
		"Would alter topic orders.")
	sh.run(line+" -p 1").exits(1, "INVALID_PARTITIONS")
	sh.run("topic alter orders -p 3 --set segment.ms=soon").exits(1, "segment.ms")
	sh.run("topic alter orders --unset retention.mss").exits(1, `no setting "retention.mss"`)
	sh.ok("topic describe orders").shows("Partitions: 2", "retention.ms 1000").lacks("segment.ms")

	sh.ok(line + " -p 3 -o json").json(`{"topic": "orders", "dry_run": false, "changes": [
		{"name": "segment.ms", "from": "604800000", "to": "5000"},
		{"name": "retention.ms", "from": "1000", "to": null},
		{"name": "partitions", "from": "2", "to": "3"}]}`)
	sh.ok("topic describe orders").shows("Partitions: 3", "segment.ms 5000").lacks("retention.ms")
	sh.ok("topic alter orders -p 3").shows("already")
}
