package cli_test

import (
	"encoding/json"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/protocol"
)

func (s shell) deleted() (topics []protocol.DeletedTopic) {
	s.t.Helper()
	check(s.t, json.Unmarshal([]byte(s.ok("topic list --deleted -o json").stdout), &topics))
	return topics
}

func TestDeletedTopicsOfOneNameAreUndeletedAndPurgedOneByOne(t *testing.T) {
	sh, _ := start(t)
	sh.ok("topic list --deleted -o json").json(`[]`)
	sh.run("topic undelete orders").exits(5, "no such deleted topic")
	for _, value := range []string{"first", "second", "third"} {
		sh.ok("topic create orders --set retention.ms=123456789")
		sh.ok("produce orders " + value)
		sh.ok("topic delete orders")
	}
	sh.ok("topic list").lacks("orders")
	first := sh.deleted()[0].ID
	sh.ok("topic list --deleted").shows("TOPIC ID PARTITIONS REPLICAS DELETED KEPT UNTIL", "orders "+first+" 1 1 2")

	sh.ok("topic undelete orders --dry-run").shows("Would undelete topic orders (1 partition, deleted at 2", "the latest of 3")
	sh.ok("topic undelete orders").shows("Undeleted topic orders")
	sh.ok("consume orders").prints("third\n")
	sh.ok("topic describe orders").shows("retention.ms 123456789 topic")
	sh.run("topic undelete orders --id "+first).exits(6, "--replace")
	sh.ok("topic undelete orders --replace --id " + first).shows("in place of the topic with id")
	sh.ok("consume orders").prints("first\n")

	sh.run("topic purge orders").exits(1, "2 deleted topics have that name")
	sh.run("topic purge orders --id "+first).exits(5, "no such deleted topic")
	sh.run("topic purge orders --id 7").exits(2, "is no topic id")
	sh.ok("topic purge orders --all --dry-run").prints("Would purge topic orders (2 of that name).\n")
	sh.ok("topic purge orders --id " + sh.deleted()[0].ID).prints("Purged topic orders.\n")
	sh.ok("topic purge orders -o json").json(`{"dry_run": false, "results": [{"name": "orders", "status": "purged"}]}`)
	sh.ok("topic purge orders --if-exists").shows("none is kept")
	sh.ok("consume orders").prints("first\n")
}

func TestADryRunOfADeletionNamesProducersAndGroups(t *testing.T) {
	sh, cluster := start(t)
	sh.ok("topic create orders other")
	sh.ok("produce other unrelated")
	producer := connect(t, cluster, kgo.ClientID("checkout\x1b[2J"), kgo.DisableIdempotentWrite())
	check(t, producer.ProduceSync(within(t), &kgo.Record{Topic: "orders", Value: []byte("v")}).FirstErr())
	for group, topic := range map[string]string{"billing": "orders", "audit": "orders", "unrelated": "other"} {
		consumer := connect(t, cluster, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic))
		check(t, consumer.CommitRecords(within(t), consumer.PollFetches(within(t)).Records()...))
		if group == "audit" {
			consumer.Close()
		}
	}
	sh.ok("topic delete orders --dry-run").shows("Producer checkout", "on 127.0.0.1 has written",
		"Group audit has offsets in it.", "Group billing reads it, with 1 member.").lacks("\x1b")
	sh.ok("topic delete orders --dry-run -o json").json(`{"dry_run": true, "results": [{
		"name": "orders", "status": "deleted", "detail": "1 partition, up to 1 record",
		"producers": [{"client_id": "checkout\u001b[2J", "host": "127.0.0.1", "principal": "User:ANONYMOUS"}],
		"groups": [{"name": "audit", "members": 0}, {"name": "billing", "members": 1}]}]}`)
}

func TestDeletedTopicsNeedTheRightsToTheirNames(t *testing.T) {
	stranger, admin, _ := startSecured(t)
	admin.fed("pw").ok("user create alice")
	alice := stranger.as("alice", "pw")
	admin.ok("topic create orders secret")
	admin.ok("topic delete orders secret")
	alice.ok("topic list --deleted -o json").json(`[]`)

	admin.ok("acl create --principal alice --producer --topic orders")
	alice.ok("topic list --deleted").shows("orders").lacks("secret")
	alice.run("topic undelete orders").exits(4)
	alice.run("topic purge orders").exits(4)
	admin.ok("acl delete --principal alice --operation create")
	admin.ok("acl create --principal alice --operation delete --topic orders")
	alice.run("topic undelete orders").exits(4)
	admin.ok("acl create --principal alice --operation create --topic orders")
	alice.run("topic undelete orders").exits(4, "another user deleted it") // the name's rights are newer than it
	alice.run("topic undelete orders --dry-run").exits(4)
	admin.ok("topic undelete orders")
	alice.ok("topic delete orders")
	alice.ok("topic undelete orders")
	alice.ok("topic delete orders")
	admin.ok("topic undelete orders")
	alice.run("topic purge secret").exits(5)
	admin.ok("topic purge secret")
}
