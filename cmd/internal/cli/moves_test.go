package cli_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/broker/brokertest"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/protocol"
)

// byHand keeps the cluster from moving anything unasked.
func byHand() brokertest.Option { return brokertest.Setting("ottla.balance.enable", "false") }

// awaitOrders waits until every broker knows as much of a topic as the one that knows most. A
// command asks whichever answers first.
func awaitOrders(cluster *brokertest.Cluster) { cluster.Leader("orders", 0) }

func (r result) report() (report protocol.BalanceReport) {
	r.t.Helper()
	check(r.t, json.Unmarshal([]byte(r.stdout), &report))
	return report
}

func TestDrainEmptiesABrokerAndBalanceFillsItAgain(t *testing.T) {
	sh, cluster := start(t, brokertest.Nodes(4), byHand())
	sh.ok("topic create orders -p 8 -r 3")
	awaitOrders(cluster)
	sh.ok("produce orders tea coffee")
	sh.ok("cluster drain 4 --dry-run").shows("0 running, 6 waiting", "4 up, draining 6 -> 0 2 -> 0", "Would drain broker 4.")
	sh.ok("cluster status").lacks("drain")

	sh.ok("cluster drain 4").shows("1 up 8", "4 up, drained 0 0", "Drained broker 4.")
	eventually(t, "a broker to learn of the last move", func() bool { return sh.ok("cluster status").has("up, drained 0 0") })
	sh.run("topic create wide -r 4").exits(1, "1 of the 4 registered broker(s) are being drained")
	sh.run("cluster drain 3").exits(1, "topic orders has 3 replicas, and only 2 broker(s) would be left")
	sh.run("cluster drain 9").exits(5, "broker 9 is not registered")
	sh.run("cluster drain four").exits(2, "no broker id")

	sh.ok("cluster drain 4 --undo").shows("Cancelled the drain of broker 4.")
	sh.ok("cluster drain 4 --undo").shows("There is no drain")
	sh.ok("cluster balance --dry-run").shows("replicas waiting", "4 up 0 -> 6 0 -> 2", "Automatic balancing is off.")
	brokers := sh.ok("cluster balance -o json").report().Brokers
	if len(brokers) != 4 {
		t.Errorf("the report has the brokers %+v", brokers)
	}
	for _, b := range brokers {
		if b.Replicas != 6 || b.Leaders != 2 {
			t.Errorf("after balancing: %+v", b)
		}
	}
	sh.ok("cluster balance --auto on").prints("Enabled automatic balancing.\n")
	sh.ok("cluster balance").shows("The cluster is balanced. Automatic balancing is on.")
	sh.ok("cluster balance --unpin orders").shows("has no pinned partitions")
	sh.run("cluster balance --unpin nothing").exits(5)
	sh.ok("consume orders").shows("tea", "coffee")
}

func TestAlterChangesTheReplicationFactor(t *testing.T) {
	sh, cluster := start(t, brokertest.Nodes(3), byHand())
	sh.ok("topic create orders -p 3 -r 1")
	awaitOrders(cluster)
	sh.ok("produce orders tea")
	sh.ok("topic alter orders -r 3 --dry-run").shows("replicas 1 3", "factor waiting", "Would alter")
	sh.run("topic alter orders -r 4 -p 4").exits(1, "must be from 1 to 3")
	sh.run("topic alter orders -r 0").exits(2)
	sh.ok("cluster balance --dry-run").shows("1 up 1 1 0 2 up 1 1 0 3 up 1 1 0")

	sh.ok("topic alter orders -r 3").shows("replicas 1 3", "Altered topic orders.")
	sh.ok("cluster balance --dry-run").shows("1 up 3 1 0 2 up 3 1 0 3 up 3 1 0")
	awaitOrders(cluster)
	sh.ok("topic alter orders -r 3").shows("that way already")
	sh.ok("topic alter orders -r 1 -o json").shows(`"name": "replicas", "from": "3", "to": "1"`, `"running": 0`)
	sh.ok("consume orders").prints("tea\n")
}

func TestAThrottledMoveShowsAsRunningAndIsNoProblem(t *testing.T) {
	sh, cluster := start(t, brokertest.Nodes(2), byHand(),
		brokertest.Setting("ottla.balance.bytes.per.second", "1"), brokertest.Setting("replica.fetch.max.bytes", "100"))
	sh.ok("topic create orders -p 1 -r 1")
	awaitOrders(cluster)
	for range 3 { // the throttle lets the first batch pass, and then waits for an hour
		sh.ok("produce orders", strings.Repeat("tea ", 50_000))
	}
	leader := cluster.Leader("orders", 0).ID()
	sh.ok("topic alter orders -r 2 --no-wait")
	eventually(t, "the first batch to be copied", func() bool {
		return !sh.ok("cluster status").has(" 0 1 0B ") && sh.ok("cluster balance --dry-run").has("factor running")
	})
	sh.ok("cluster health --wait 1m")
	sh.ok("cluster balance --dry-run").shows(fmt.Sprintf("orders-0 %d %[1]d,%d factor running", leader, 3-leader))

	awaitOrders(cluster)
	sh.ok("topic alter orders -r 1").shows("replicas 2 1") // this ends the move
	sh.ok("cluster balance --dry-run").lacks("running")
}

func TestAMoveThatIsQueuedBehindAnotherIsWaitedFor(t *testing.T) {
	sh, cluster := start(t, brokertest.Nodes(2), byHand(), brokertest.Setting("ottla.balance.max.moves", "1"),
		brokertest.Setting("ottla.balance.bytes.per.second", "1"), brokertest.Setting("replica.fetch.max.bytes", "100"))
	sh.ok("topic create orders other -p 2 -r 1")
	awaitOrders(cluster)
	cluster.Leader("other", 0)
	for i := range 6 { // each broker gets a copy that takes hours
		sh.ok(fmt.Sprint("produce orders -p ", i%2), strings.Repeat("tea ", 50_000))
	}
	sh.ok("topic alter orders -r 2 --no-wait")
	eventually(t, "both copies to run", func() bool { return sh.ok("cluster balance --dry-run -o json").report().Running == 2 })

	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
	defer cancel()
	var output testkit.LogBuffer
	code := execute(ctx, sh.with("--timeout", "2s").args("topic alter other -r 2"), nil, &output, &output)
	if ctx.Err() == nil && code != 3 { // 3 is right if the broker does take 2 s to answer
		t.Errorf("it gave up:\n%s", &output)
	}
}

func TestADrainThatCannotGoOnSaysWhy(t *testing.T) {
	sh, cluster := start(t, brokertest.Nodes(4), byHand())
	sh.ok("topic create lone -p 4 -r 1")
	cluster.Node(4).Stop()
	sh.ok("cluster balance --dry-run").shows("Balancing is paused: broker 4 is down")
	sh.ok("cluster drain 4 --no-wait").shows("blocked: it has no leader to copy from", "Draining broker 4.")
	eventually(t, "the drain to give up", func() bool {
		r := sh.with("--timeout", "500ms").run("cluster drain 4")
		return r.code == 7 && strings.Contains(r.stderr, "is blocked, because it has no leader")
	})
	waiter := sh.background("cluster drain 4")
	cluster.Node(4).Restart()
	waiter.exits(0)
}

func TestMovesNeedTheRightToAlterTheCluster(t *testing.T) {
	stranger, admin, _ := startSecured(t)
	admin.fed("pw").ok("user create alice")
	admin.ok("topic create orders")
	alice := stranger.as("alice", "pw")
	alice.run("cluster balance --dry-run").exits(4)

	admin.ok("acl create --principal alice --cluster --operation describe")
	admin.ok("acl create --principal alice --topic orders --operation all")
	alice.ok("cluster balance --dry-run")
	changes := []string{"cluster balance", "cluster balance --unpin orders", "cluster drain 1 --undo", "topic alter orders -r 1"}
	for _, line := range append(changes, "cluster drain 1", "cluster drain 1 --dry-run", "cluster balance --auto off") {
		alice.run(line).exits(4)
	}
	admin.ok("acl create --principal alice --cluster --operation alter")
	for _, line := range changes {
		alice.ok(line)
	}
}
