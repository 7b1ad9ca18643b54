package broker_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker"
	"github.com/ottla-dev/ottla/broker/internal/node"
	"github.com/ottla-dev/ottla/broker/internal/peer"
)

const anonymous = "User:ANONYMOUS"

// openUntilAnACL are the settings of a node that enforces ACLs, and lets anyone make the first.
func openUntilAnACL(more map[string]string) map[string]string {
	settings := map[string]string{
		"authorizer.class.name":          "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"allow.everyone.if.no.acl.found": "true",
	}
	maps.Copy(settings, more)
	return settings
}

func createACLs(t testing.TB, client *kgo.Client, acls *kadm.ACLBuilder) {
	t.Helper()
	for _, result := range must(kadm.NewClient(client).CreateACLs(within(t), acls.ResourcePatternType(kadm.ACLPatternLiteral))) {
		check(t, result.Err)
	}
}

func TestTheAuditLogNamesWhoWasRefusedAndWhoChangedWhatButNoValues(t *testing.T) {
	b, log := startLogging(t, openUntilAnACL(nil))
	client, ctx := connect(t, b.Addr(), kgo.AllowAutoTopicCreation()), within(t)
	admin := kadm.NewClient(client)
	createTopic(t, client, "orders", nil)
	produce(t, client, "implicit", "a")
	must(admin.ValidateCreateTopics(ctx, 1, 1, nil, "rehearsed"))
	must(admin.AlterBrokerConfigs(ctx, []kadm.AlterConfig{{Name: "tool.token", Value: new("hunter2")}}))
	setQuotas(t, client, "user", map[string]float64{"producer_byte_rate": 9000})
	denial := kadm.NewACLs().Topics("orders").Deny(anonymous).Operations(kadm.OpAlter)
	createACLs(t, client, denial)
	if err := must(admin.UpdatePartitions(ctx, 2, "orders")).Error(); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Errorf("adding a partition gave %v", err)
	}
	must(admin.DeleteACLs(ctx, denial.DenyHosts()))
	must(admin.WriteTxnMarkers(ctx, kadm.TxnMarkers{ProducerID: 7, Topics: kadm.TopicsSet{"orders": {0: {}}}}))
	must(admin.DeleteTopic(ctx, "orders"))

	const who = "principal=User:ANONYMOUS host=127.0.0.1 api="
	wantAll(t, log.String(),
		"audit=changed "+who+"CreateTopics resource_type=TOPIC resource=orders detail=created result=OK",
		"audit=changed "+who+"CreateTopics resource_type=TOPIC resource=implicit",
		"SET tool.token",
		"the default user: producer_byte_rate=9000",
		`added DENY ALTER on LITERAL TOPIC \"orders\" for \"User:ANONYMOUS\" from \"*\"`,
		"audit=denied "+who+"CreatePartitions operation=ALTER resource_type=TOPIC resource=orders",
		`removed DENY ALTER on LITERAL TOPIC \"orders\"`,
		`resource=orders detail="ended the transaction of producer 7 in partition 0"`,
		"resource=orders detail=deleted")
	if text := log.String(); strings.Contains(text, "hunter2") || strings.Contains(text, "rehearsed") {
		t.Errorf("the log has a value, or a change that was only validated:\n%s", text)
	}
	_, page := get(t, b.MetricsAddr(), "/metrics")
	wantAll(t, page, "ottla_authorization_denials_total 1\n")
}

func TestOnlyAPrincipalWithClusterActionMaySpeakToTheQuorum(t *testing.T) {
	port := occupy(t)
	port.Close()
	b, log := startLogging(t, openUntilAnACL(map[string]string{
		"listeners": "PLAINTEXT://127.0.0.1:0,CONTROLLER://" + port.Addr().String(),
	}))
	const denied = "api=ControllerCall operation=CLUSTER_ACTION"
	_, _ = dial(t, port.Addr().String()).Call(within(t), []byte("not a call"))
	if strings.Contains(log.String(), denied) {
		t.Fatal("it was refused while the cluster was open to everyone")
	}

	createACLs(t, connect(t, b.Addr()), kadm.NewACLs().Clusters().Allow(anonymous).Operations(kadm.OpAlter))
	if _, err := dial(t, port.Addr().String()).Call(within(t), []byte("not a call")); err == nil {
		t.Error("the call was answered")
	}
	wantAll(t, log.String(), denied)
}

func TestAControllerThatHasNotCaughtUpIsNotOpenToEveryone(t *testing.T) {
	own, silent := occupy(t), occupy(t)
	own.Close()
	opts := options(t, openUntilAnACL(map[string]string{
		"process.roles": "controller", "node.id": "1", "listeners": "CONTROLLER://" + own.Addr().String(),
		"controller.quorum.voters": fmt.Sprintf("1@%s,2@%s", own.Addr(), silent.Addr()),
	}))
	ctx, cancel := context.WithCancel(within(t))
	result := make(chan error, 1)
	go func() { _, err := broker.Start(ctx, opts); result <- err }()
	defer func() {
		cancel()
		if err := <-result; !errors.Is(err, context.Canceled) {
			t.Errorf("the start gave %v", err)
		}
	}()

	dialer := peer.Dialer{Connect: node.TCP{}.Dial}
	conn, err := dialer.Dial(ctx, own.Addr().String())
	for ; err != nil; conn, err = dialer.Dial(ctx, own.Addr().String()) {
		time.Sleep(time.Millisecond)
		if len(result) > 0 {
			t.Fatal("the node does not listen")
		}
	}
	defer conn.Close()
	var resp kmsg.CreateACLsResponse
	req := &kmsg.CreateACLsRequest{Creations: make([]kmsg.CreateACLsRequestCreation, 1)}
	check(t, resp.ReadFrom(must(conn.Receive(must(conn.Send(req))))))
	if err := kerr.ErrorForCode(resp.Results[0].ErrorCode); !errors.Is(err, kerr.ClusterAuthorizationFailed) {
		t.Errorf("creating an ACL gave %v", err)
	}
}

func TestARefusedLoginIsNotCutOffTogetherWithItsReply(t *testing.T) {
	b := start(t, options(t, map[string]string{
		"listeners": "SASL_PLAINTEXT://127.0.0.1:0", "sasl.enabled.mechanisms": "PLAIN",
		"sasl.jaas.config": "org.apache.kafka.common.security.plain.PlainLoginModule required user_admin=secret;",
	}))
	conn, began := dial(t, b.Addr()), time.Now()
	resp := must(conn.Request(within(t), &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "GSSAPI"}))
	if code := resp.(*kmsg.SASLHandshakeResponse).ErrorCode; code != kerr.UnsupportedSaslMechanism.Code {
		t.Fatalf("the handshake got error %d", code)
	}
	if err := conn.Ping(within(t)); err == nil || time.Since(began) < 250*time.Millisecond {
		t.Errorf("after %v the next request got %v", time.Since(began), err)
	}
}
