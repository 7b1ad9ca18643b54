package cli_test

import (
	"regexp"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/broker/brokertest"
)

func TestDescribeShowsLagAndMembersInBothProtocols(t *testing.T) {
	sh, cluster := start(t)
	sh.ok("topic create orders -p 2")
	sh.ok("produce orders a b c d e -p 0")
	for protocol, options := range map[string][]kgo.Opt{"classic": nil, "consumer": {kgo.ServerSideBalancer()}} {
		sh.ok("group reset-offsets --to 2 -t orders:0", protocol)
		client := connect(t, cluster, append(options, kgo.ConsumerGroup(protocol), kgo.ConsumeTopics("orders"),
			kgo.DisableAutoCommit(), kgo.ClientID("till\x1b[2J"))...)
		check(t, client.PollFetches(within(t)).Err())
		id, _ := client.GroupMetadata()

		described := sh.ok("group describe", protocol)
		described.shows("State: Stable", "Protocol: "+protocol, "Lag: 3", "orders 0 2 5 3", "orders 1 - 0 0",
			`- till\x1b[2J 127.0.0.1 2`).lacks("\x1b")
		described.shows(id[len(id)-12:])
		sh.ok("group describe -o json", protocol).shows(`"client_id": "till\u001b[2J"`, `"assignment": { "orders": [`,
			`"topic": "orders", "partition": 0, "committed": 2, "end_offset": 5, "lag": 3`)
		sh.ok("group list").shows(protocol + " " + protocol + " Stable 1")
		sh.run("group reset-offsets --to start", protocol).exits(1, "stop its consumers first")
		sh.run("group delete", protocol).exits(1, "stop its consumers first")
	}
	sh.run("group describe absent").exits(5, `group "absent" does not exist`)
}

func TestResetStaysWithinThePartition(t *testing.T) {
	sh, _ := start(t)
	sh.ok("topic create orders -p 2")
	sh.ok("produce orders a b c d e -p 0")
	sh.run("group reset-offsets billing --to end").exits(5)
	sh.run("group reset-offsets billing --shift 1 -t orders").exits(1, "use --to")
	sh.run("group reset-offsets billing --to end -t orders:2").exits(5, "no partition 2")
	sh.ok("group reset-offsets billing --to end -t orders:0 -o json").json(`{"group": "billing", "dry_run": false,
		"offsets": [{"topic": "orders", "partition": 0, "from": null, "to": 5, "lag": 0}]}`)
	sh.ok("group reset-offsets billing --to start --dry-run").shows("orders 0 5 0 5", "Would alter group billing.")
	for _, step := range [][2]string{
		{"--shift -2", "0 5 3 2"}, {"--shift 9223372036854775807", "0 3 5 0"}, {"--shift -99", "0 5 0 5"},
		{"--to 99", "0 0 5 0"}, {"--to 1h", "0 5 0 5"}, {"--to -1", "0 0 4 1"},
	} {
		sh.ok("group reset-offsets billing " + step[0]).shows("LAG orders " + step[1] + " Altered")
	}
	sh.ok("consume orders -g billing -n 1").prints("e\n")
}

func TestGroupsAreDeletedWithTheirOffsets(t *testing.T) {
	sh, _ := start(t)
	sh.ok("topic create orders -p 2")
	sh.ok("group reset-offsets billing --to end -t orders")
	sh.ok("group delete billing --dry-run").prints("Would delete group billing (2 committed offsets).\n")
	sh.ok("group list -o json").json(`[{"name": "billing", "protocol": "classic", "state": "Empty", "coordinator": 1}]`)
	sh.ok("group delete billing").prints("Deleted group billing.\n")
	sh.run("group delete billing").exits(5)
	sh.ok("group delete billing --if-exists")
	sh.ok("group list -o json").json(`[]`)
}

func TestDescribeSaysWhoCausedARebalanceAndWhoHoldsItUp(t *testing.T) {
	sh, cluster := start(t, brokertest.Setting("group.consumer.min.heartbeat.interval.ms", "50"),
		brokertest.Setting("group.consumer.heartbeat.interval.ms", "50"),
		brokertest.Setting("group.consumer.assignment.interval.ms", "0"))
	cluster.CreateTopic("orders", 2)
	sh.ok("produce orders a")
	for duty, option := range map[string]kgo.Opt{
		"join": kgo.Balancers(kgo.RangeBalancer()), "revoke": kgo.ServerSideBalancer(),
	} {
		join := func(id string, more ...kgo.Opt) *kgo.Client {
			return connect(t, cluster, append(more, option, kgo.ConsumerGroup(duty), kgo.ConsumeTopics("orders"),
				kgo.ClientID(id), kgo.HeartbeatInterval(50*time.Millisecond), kgo.DisableAutoCommit())...)
		}
		// It is busy with the records of its last poll until it allows a rebalance.
		slow := join("slow", kgo.BlockRebalanceOnPoll())
		check(t, slow.PollFetches(within(t)).Err())
		join("newcomer")
		eventually(t, "the wait to show", func() bool { return sh.ok("group describe", duty).has("has yet to " + duty) })
		sh.ok("group describe", duty).shows("running a member joined: newcomer@127.0.0.1")

		slow.AllowRebalance()
		eventually(t, "the rebalance to end", func() bool { return !sh.ok("group describe", duty).has("running") })
		described := sh.ok("group describe", duty).shows("done a member joined: newcomer@127.0.0.1")
		// A member's longest wait is shown, and the leader of a classic group also assigns.
		longest := map[string]string{"join": "(join|assign)", "revoke": "(revoke)"}[duty]
		held := regexp.MustCompile(`newcomer@.*\n(?:.*it said.*\n)?.*held up: slow@127.0.0.1 \S+ took \S+ to ` + longest).
			FindStringSubmatch(described.stdout)
		if held == nil {
			t.Fatalf("the slow member is not named in\n%s", described.stdout)
		}
		sh.ok("group describe -o json", duty).shows(`"client_id": "slow", "host": "127.0.0.1" }, "for": "` + held[1])
	}
}
