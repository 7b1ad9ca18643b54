package cluster

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// The brokers are no controllers, so every admin request is forwarded under a node's principal.
func TestACLsHoldOnEveryBrokerAtOnceAndQuotasSpareReplication(t *testing.T) {
	t.Parallel()
	cluster, err := harness.Prepare(harness.Options{Nodes: 3, Controllers: 1, Settings: map[string]string{
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":           "User:ANONYMOUS",
	}})
	drive.Must(t, err)
	harness.CloseAfter(t, cluster)
	var logins []string
	for _, n := range cluster.Nodes()[:3] {
		address := drive.FreeAddr(t)
		logins = append(logins, address)
		n.Configure(map[string]string{
			"listeners":                      fmt.Sprintf("PLAINTEXT://%s,USERS://%s", n.Addr(), address),
			"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,USERS:SASL_PLAINTEXT",
			"sasl.enabled.mechanisms":        "PLAIN",
			"listener.name.users.plain.sasl.jaas.config": "org.apache.kafka.common.security.plain.PlainLoginModule " +
				`required user_shop="secret";`,
		})
	}
	drive.Must(t, cluster.StartAll())
	admin := drive.Connect(t, cluster)
	admin.CreateTopic("orders", 3, nil)

	// writing has the shop write a record through each broker, with no second try.
	writing := func(want error) {
		t.Helper()
		shop := drive.Franz(t, cluster, kgo.SeedBrokers(logins...), kgo.SASL(plain.Auth{User: "shop", Pass: "secret"}.AsMechanism()),
			kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DisableIdempotentWrite(),
			kgo.ProducerBatchCompression(kgo.NoCompression()))
		for partition := range int32(3) {
			record := &kgo.Record{Topic: "orders", Partition: partition, Value: make([]byte, 100_000)}
			if err := shop.ProduceSync(drive.Context(t), record).FirstErr(); !errors.Is(err, want) {
				t.Fatalf("writing to partition %d gave %v, want %v", partition, err, want)
			}
		}
		if _, err := kadm.NewClient(shop).DeleteTopic(drive.Context(t), "orders"); !errors.Is(err, kerr.TopicAuthorizationFailed) {
			t.Fatalf("deleting the topic gave %v", err)
		}
	}
	right := func(op kadm.ACLOperation) *kadm.ACLBuilder {
		return kadm.NewACLs().Topics("orders").Allow("User:shop").Operations(op).ResourcePatternType(kadm.ACLPatternLiteral)
	}
	succeeds := func(_ any, err error) { t.Helper(); drive.Must(t, err) }

	succeeds(admin.Admin.CreateACLs(drive.Context(t), right(kadm.OpDescribe)))
	writing(kerr.TopicAuthorizationFailed)
	succeeds(admin.Admin.CreateACLs(drive.Context(t), right(kadm.OpWrite)))
	// A follower that was held to this would need days for one record, and the writes would hang.
	succeeds(admin.Admin.AlterClientQuotas(drive.Context(t), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user"}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "consumer_byte_rate", Value: 1}},
	}}))
	writing(nil)
	writing(nil)
	for _, state := range mustDescribe(t, admin) {
		if len(state.ISR) != 3 {
			t.Errorf("a follower fell behind: %+v", state)
		}
	}

	drive.Must(t, errors.Join(cluster.KillAll(), cluster.StartAll()))
	admin.AwaitInSync()
	writing(nil)
	succeeds(admin.Admin.DeleteACLs(drive.Context(t), right(kadm.OpWrite).AllowHosts()))
	writing(kerr.TopicAuthorizationFailed)
}

func mustDescribe(t *testing.T, admin *drive.Client) kadm.PartitionDetails {
	topics, err := admin.Admin.ListTopics(drive.Context(t), "orders")
	drive.Must(t, err)
	return topics["orders"].Partitions
}
