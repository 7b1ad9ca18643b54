package broker_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"
)

func setQuotas(t testing.TB, client *kgo.Client, entityType string, quotas map[string]float64) {
	t.Helper()
	entry := kadm.AlterClientQuotaEntry{Entity: kadm.ClientQuotaEntity{{Type: entityType}}}
	for name, value := range quotas {
		entry.Ops = append(entry.Ops, kadm.AlterClientQuotaOp{Key: name, Value: value})
	}
	check(t, must(kadm.NewClient(client).AlterClientQuotas(within(t), []kadm.AlterClientQuotaEntry{entry}))[0].Err)
}

func TestThrottlingShowsInTheMetricsByClient(t *testing.T) {
	b := start(t, options(t, nil))
	client := connect(t, b.Addr(), kgo.ClientID("noisy\n"))
	createTopic(t, client, "t", nil)
	setQuotas(t, client, "client-id", map[string]float64{"producer_byte_rate": 1})
	produce(t, client, "t", "a")
	_, page := get(t, b.MetricsAddr(), "/metrics")
	wantAll(t, page, `ottla_quota_throttled_requests_total{quota="producer_byte_rate"} 1`+"\n",
		`ottla_quota_client_throttle_seconds_total{client_id="noisy\n",quota="producer_byte_rate",user=""} `)
}

func TestARefusedTopicDoesNotRefillTheQuotaOfPartitionChanges(t *testing.T) {
	b := start(t, options(t, nil))
	setQuotas(t, connect(t, b.Addr()), "client-id", map[string]float64{"controller_mutation_rate": 0.001})
	create := func(version int16, topic string, partitions int32) error {
		resp := must(dial(t, b.Addr()).Request(within(t), &kmsg.CreateTopicsRequest{Version: version, TimeoutMillis: 60_000,
			Topics: []kmsg.CreateTopicsRequestTopic{{Topic: topic, NumPartitions: partitions, ReplicationFactor: 1}}}))
		return kerr.ErrorForCode(resp.(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode)
	}
	check(t, create(7, "first", 1))
	if err := create(5, "huge", 1<<20); err == nil { // a version that is forwarded despite the debt
		t.Fatal("a million partitions were created")
	}
	if err := create(7, "second", 1); !errors.Is(err, kerr.ThrottlingQuotaExceeded) {
		t.Errorf("the next topic got %v", err)
	}
}

func TestAClientThatHasNotLoggedInUsesNobodysQuota(t *testing.T) {
	b := start(t, options(t, map[string]string{
		"listeners": "SASL_PLAINTEXT://127.0.0.1:0", "sasl.enabled.mechanisms": "PLAIN",
		"sasl.jaas.config":      "org.apache.kafka.common.security.plain.PlainLoginModule required user_admin=secret;",
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": "User:admin",
	}))
	admin := connect(t, b.Addr(), kgo.SASL(plain.Auth{User: "admin", Pass: "secret"}.AsMechanism()))
	setQuotas(t, admin, "client-id", map[string]float64{"request_percentage": 1e-9})
	stranger := dial(t, b.Addr())
	for range 2 { // a request's time is charged after its reply
		resp := must(stranger.Request(within(t), &kmsg.ApiVersionsRequest{Version: 2})).(*kmsg.ApiVersionsResponse)
		if resp.ThrottleMillis != 0 {
			t.Errorf("the quota of its client id throttles it for %d ms", resp.ThrottleMillis)
		}
	}
}

func TestAnAddressGetsItsNumberOfConnectionsBackWhenOneCloses(t *testing.T) {
	const limit = 3
	b, log := startLogging(t, map[string]string{"max.connections.per.ip": fmt.Sprint(limit)})
	ctx, first := within(t), dial(t, b.Addr())
	check(t, first.Ping(ctx))
	for range limit - 1 {
		check(t, dial(t, b.Addr()).Ping(ctx))
	}
	if dial(t, b.Addr()).Ping(ctx) == nil {
		t.Fatal("one connection too many was served")
	}
	wantAll(t, log.String(), "max.connections.per.ip")
	first.Close()
	for conn := dial(t, b.Addr()); conn.Ping(ctx) != nil; conn = dial(t, b.Addr()) {
		conn.Close()
		check(t, ctx.Err())
	}
}

func TestConnectionsBeyondTheLimitAreRefused(t *testing.T) {
	b := start(t, options(t, map[string]string{"max.connections": "1"}))
	check(t, dial(t, b.Addr()).Ping(within(t)))
	if dial(t, b.Addr()).Ping(within(t)) == nil {
		t.Fatal("a second connection was served")
	}
}
