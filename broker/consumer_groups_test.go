package broker_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestARegexSubscriptionFollowsTheMembersACLs(t *testing.T) {
	b := start(t, options(t, openUntilAnACL(map[string]string{"offsets.topic.num.partitions": "1"})))
	client := connect(t, b.Addr())
	createTopic(t, client, "orders-open", nil)
	createTopic(t, client, "orders-secret", nil)
	secret := kadm.NewACLs().Topics("orders-secret").Deny(anonymous).Operations(kadm.OpDescribe)
	createACLs(t, client, secret)

	request := kmsg.ConsumerGroupHeartbeatRequest{
		Group: "g", MemberID: "m", SubscribedTopicRegex: new("orders-.*"),
		RebalanceTimeoutMillis: 60_000, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	expectTopics := func(when string, want int) {
		t.Helper()
		resp := must(request.RequestWith(within(t), client))
		check(t, kerr.ErrorForCode(resp.ErrorCode))
		if resp.Assignment == nil || len(resp.Assignment.Topics) != want {
			t.Fatalf("%s: got %+v, want %d topics", when, resp.Assignment, want)
		}
		request = kmsg.ConsumerGroupHeartbeatRequest{
			Group: "g", MemberID: "m", MemberEpoch: resp.MemberEpoch, RebalanceTimeoutMillis: -1,
		}
	}
	expectTopics("with one topic denied", 1)
	must(kadm.NewClient(client).DeleteACLs(within(t), secret.DenyHosts()))
	expectTopics("once it is allowed", 2)
	createACLs(t, client, secret)
	expectTopics("once it is denied again", 1)

	request.SubscribedTopicNames = []string{"orders-secret"}
	if resp := must(request.RequestWith(within(t), client)); resp.ErrorCode != kerr.TopicAuthorizationFailed.Code {
		t.Errorf("naming the topic gave %v", kerr.ErrorForCode(resp.ErrorCode))
	}
	_, page := get(t, b.MetricsAddr(), "/metrics")
	wantAll(t, page, `ottla_consumer_groups{state="Reconciling"} 1`+"\n", `ottla_group_rebalances_total{protocol="consumer"} 3`+"\n")
}
