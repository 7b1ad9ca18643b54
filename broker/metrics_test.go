package broker_test

import (
	"context"
	"errors"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/broker"
	"github.com/ottla-dev/ottla/protocol"
)

func TestMetricsCountTheTrafficAndAreAllDocumented(t *testing.T) {
	b := start(t, options(t, nil))
	client := connect(t, b.Addr())
	createTopic(t, client, "t", map[string]*string{"max.message.bytes": new("1000")})
	produce(t, client, "t", "a", "b", "c")
	consume(t, b.Addr(), "t", 3)
	plain := connect(t, b.Addr(), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if plain.ProduceSync(within(t), &kgo.Record{Topic: "t", Value: make([]byte, 2000)}).FirstErr() == nil {
		t.Fatal("an oversized record was accepted")
	}

	_, page := get(t, b.MetricsAddr(), "/metrics")
	size := regexp.MustCompile(`kafka_log_log_size\{partition="0",topic="t"\} ([1-9]\d+)`).FindStringSubmatch(page)
	if size == nil {
		t.Fatalf("no log size in:\n%s", page)
	}
	for _, line := range []string{
		`kafka_server_brokertopicmetrics_messagesin_total{topic="t"} 3`,
		`kafka_server_brokertopicmetrics_bytesin_total{topic="t"} ` + size[1],
		`kafka_server_brokertopicmetrics_bytesout_total{topic="t"} ` + size[1],
		`kafka_server_brokertopicmetrics_failedproducerequests_total{topic="t"} 1`,
		`kafka_network_requestmetrics_errors_total{error="MESSAGE_TOO_LARGE",request="Produce"} 1`,
		`kafka_network_requestmetrics_totaltimems_count{request="CreateTopics"} 1`,
		`kafka_server_replicamanager_leadercount 1`,
		`kafka_server_replicamanager_underreplicatedpartitions 0`,
		`kafka_controller_kafkacontroller_activecontrollercount 1`,
	} {
		if !strings.Contains(page, line+"\n") {
			t.Errorf("the metrics lack %s", line)
		}
	}

	var offsets kadm.Offsets
	offsets.AddOffset("t", 0, 1, -1)
	check(t, kadm.NewClient(client).CommitAllOffsets(within(t), "g", offsets))
	_, page = get(t, b.MetricsAddr(), "/metrics") // now with a group's too
	manual := string(must(os.ReadFile("../docs/reference/metrics.md")))
	for _, name := range regexp.MustCompile(`# TYPE ((?:kafka|ottla)_\w+)`).FindAllStringSubmatch(page, -1) {
		if !strings.Contains(manual, "`"+name[1]+"`") {
			t.Errorf("docs/reference/metrics.md lacks %s", name[1])
		}
	}
	for _, path := range []string{"/healthz", "/readyz"} {
		if status, body := get(t, b.MetricsAddr(), path); status != http.StatusOK {
			t.Errorf("%s: %d %s", path, status, body)
		}
	}
}

func TestOnlyNodesMayAskABrokerForOffsets(t *testing.T) {
	for superUsers, allowed := range map[string]bool{"User:ANONYMOUS": true, "User:admin": false} {
		b := start(t, options(t, map[string]string{
			"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": superUsers,
		}))
		if reply, err := dial(t, b.Addr()).CallKey(within(t), protocol.LagKey, []byte{0}); (err == nil) != allowed {
			t.Errorf("with super.users=%s: %q, %v", superUsers, reply, err)
		}
	}
}

func TestANodeThatWaitsForItsQuorumIsHealthyButNotReady(t *testing.T) {
	silent, metrics := occupy(t), occupy(t)
	metrics.Close()
	opts := options(t, map[string]string{
		"process.roles": "broker", "node.id": "2", "controller.listener.names": "CONTROLLER",
		"controller.quorum.voters": "1@" + silent.Addr().String(), "ottla.metrics.listen": metrics.Addr().String(),
	})
	ctx, cancel := context.WithCancel(within(t))
	result := make(chan error, 1)
	go func() { _, err := broker.Start(ctx, opts); result <- err }()

	for status := 0; status != http.StatusOK; time.Sleep(time.Millisecond) {
		status, _ = get(t, metrics.Addr().String(), "/healthz")
		if len(result) > 0 {
			t.Fatal(<-result)
		}
	}
	if status, body := get(t, metrics.Addr().String(), "/readyz"); status != 503 || !strings.Contains(body, "quorum") {
		t.Errorf("/readyz: %d %s", status, body)
	}
	if status, body := get(t, metrics.Addr().String(), "/metrics/cluster"); status != 503 || !strings.Contains(body, "starting") {
		t.Errorf("/metrics/cluster: %d %s", status, body)
	}
	cancel()
	if err := <-result; !errors.Is(err, context.Canceled) {
		t.Fatalf("the abandoned start gave %v", err)
	}
}
