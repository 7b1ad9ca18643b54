package tools

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

func TestACLsToolGrantsListsAndRevokes(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.Options{Settings: map[string]string{
		"authorizer.class.name":          "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"allow.everyone.if.no.acl.found": "true",
	}})
	s := shell{t: t, cluster: cluster, own: drive.Connect(t, cluster)}
	s.own.CreateTopic("orders", 1, nil)
	writing := func(want error) {
		t.Helper()
		drive.Eventually(t, func(ctx context.Context) error {
			err := drive.Franz(t, cluster).ProduceSync(ctx, &kgo.Record{Topic: "orders"}).FirstErr()
			if !errors.Is(err, want) {
				return fmt.Errorf("writing gave %w, want %w", err, want)
			}
			return nil
		})
	}

	s.want("acls --add --allow-principal User:bob --consumer --topic ord --group billing --resource-pattern-type prefixed",
		`Adding ACLs for resource .*name=ord, patternType=PREFIXED`)
	writing(kerr.TopicAuthorizationFailed)
	s.run("acls --add --allow-principal User:ANONYMOUS --allow-host 127.0.0.1 --producer --topic orders")
	writing(nil)
	s.want("acls --list --topic orders --resource-pattern-type match",
		`principal=User:bob, host=\*, operation=READ, permissionType=ALLOW`,
		`principal=User:ANONYMOUS, host=127.0.0.1, operation=WRITE, permissionType=ALLOW`)

	drive.Must(t, cluster.Node(1).Restart())
	s.run("acls --remove --force --topic orders")
	writing(kerr.TopicAuthorizationFailed)
	listed, err := harness.RunKafkaTool(drive.Context(t), "", "acls", "--list", "--bootstrap-controller", cluster.Node(1).ControllerAddr())
	drive.Must(t, err)
	s.match(listed, `resourceType=GROUP, name=billing, patternType=PREFIXED`)
	if strings.Contains(listed, "ANONYMOUS") {
		t.Errorf("removed ACLs are listed:\n%s", listed)
	}
}

func TestConfigsToolSetsQuotas(t *testing.T) {
	s := newShell(t)
	s.run("configs --alter --entity-type users --entity-name alice --add-config producer_byte_rate=1024,request_percentage=50")
	s.run("configs --alter --entity-type users --entity-name alice --delete-config request_percentage")
	s.want("configs --describe --entity-type users",
		`^Quota configs for user-principal 'alice' are producer_byte_rate=1024.0$`)
	s.run("configs --alter --user alice --client-defaults --add-config controller_mutation_rate=2.5")
	s.want("configs --describe --entity-type users --entity-type clients",
		`user-principal 'alice', the default client-id are controller_mutation_rate=2.5$`)
	s.run("configs --alter --ip 192.0.2.7 --add-config connection_creation_rate=10")
	s.want("configs --describe --entity-type ips", `ip '192.0.2.7' are connection_creation_rate=10.0$`)
}

// A flow counts what one client moves, and how often it is told to pause. A quota is on the bytes
// on the wire, which are more than the values: a fetch may end in part of a batch.
type flow struct{ wire, values, pauses atomic.Int64 }

func (f *flow) OnBrokerE2E(_ kgo.BrokerMetadata, _ int16, exchange kgo.BrokerE2E) {
	f.wire.Add(int64(exchange.BytesWritten + exchange.BytesRead))
}

func (f *flow) OnBrokerThrottle(_ kgo.BrokerMetadata, pause time.Duration, _ bool) {
	if pause > 0 {
		f.pauses.Add(1)
	}
}

func TestAQuotaOf5MBASecondHoldsWhileAnotherClientRunsFree(t *testing.T) {
	const (
		quota     = 5_000_000
		valueSize = 10_000
		// The free producer holds itself to this, so that the test writes no more than it must.
		freeRate = 4 * quota
	)
	// Kafka lets a client run ahead and then stops it, so it has to be measured over whole windows.
	warmUp, measured := 3*time.Second, 12*time.Second
	if harness.Selected().IsKafka() {
		warmUp, measured = 12*time.Second, 33*time.Second
	}
	cluster := harness.Start(t, harness.Options{})
	s := shell{t: t, cluster: cluster, own: drive.Connect(t, cluster)}
	s.run(fmt.Sprintf("configs --alter --client limited --add-config producer_byte_rate=%d,consumer_byte_rate=%[1]d", quota))

	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	var limitedIn, limitedOut, freeIn, freeOut flow
	produce := func(id string, f *flow, rate float64) {
		s.own.CreateTopic(id, 1, nil)
		client := drive.Franz(t, cluster, kgo.ClientID(id), kgo.WithHooks(f), kgo.MaxBufferedRecords(1000),
			kgo.ProducerBatchCompression(kgo.NoCompression()))
		value, start := make([]byte, valueSize), time.Now()
		running.Go(func() {
			for sent := 0.0; ctx.Err() == nil; sent += valueSize {
				time.Sleep(time.Until(start.Add(time.Duration(sent / rate * float64(time.Second)))))
				client.Produce(ctx, &kgo.Record{Topic: id, Value: value}, func(_ *kgo.Record, err error) {
					if err == nil {
						f.values.Add(valueSize)
					}
				})
			}
		})
	}
	consume := func(id string, f *flow) {
		client := drive.Franz(t, cluster, kgo.ClientID(id), kgo.WithHooks(f), kgo.ConsumeTopics("free"))
		running.Go(func() {
			for ctx.Err() == nil {
				f.values.Add(int64(client.PollFetches(ctx).NumRecords()) * valueSize)
			}
		})
	}
	produce("limited", &limitedIn, freeRate)
	produce("free", &freeIn, freeRate)
	consume("limited", &limitedOut)
	consume("free", &freeOut)

	flows := []struct {
		name    string
		limited bool
		*flow
	}{
		{"limited producer", true, &limitedIn}, {"limited consumer", true, &limitedOut},
		{"free producer", false, &freeIn}, {"free consumer", false, &freeOut},
	}
	time.Sleep(warmUp)
	for _, f := range flows {
		f.wire.Store(0)
		f.values.Store(0)
	}
	start := time.Now()
	time.Sleep(measured)
	for _, f := range flows {
		elapsed := time.Since(start).Seconds()
		rate, values := float64(f.wire.Load())/elapsed, float64(f.values.Load())/elapsed
		t.Logf("%s: %.2f MB/s, %.2f of them values; told to pause %d times",
			f.name, rate/1e6, values/1e6, f.pauses.Load())
		if f.limited && (values < 0.9*quota || rate > 1.1*quota) || !f.limited && (f.pauses.Load() > 0 || rate < 2*quota) {
			t.Errorf("the %s is out of bounds", f.name)
		}
	}
}
