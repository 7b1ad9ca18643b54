package security

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/ottla-dev/ottla/compat-tests/internal/credentials"
	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

const topic = "orders"

// A secured is three nodes whose clients and replication use SCRAM over TLS, with logins that last
// four seconds, and whose controllers use certificates. Only nodes and admin have any rights.
type secured struct {
	*harness.Cluster
	t                    *testing.T
	old, next            *credentials.Certificate // the authorities
	keystore, truststore string
	admin                *drive.Client
}

func startSecured(t *testing.T) *secured {
	s := &secured{t: t, old: credentials.NewAuthority(t, "old"), next: credentials.NewAuthority(t, "next")}
	s.keystore, s.truststore = filepath.Join(t.TempDir(), "node.pem"), filepath.Join(t.TempDir(), "authorities.pem")
	credentials.Join(t, s.keystore, s.old.Issue(t, "node", time.Hour).Keystore)
	credentials.Join(t, s.truststore, s.old.File)
	var err error
	s.Cluster, err = harness.Prepare(harness.Options{Product: harness.Ottla, Nodes: 3, Settings: map[string]string{
		"listener.security.protocol.map":           "CONTROLLER:SSL",
		"ssl.keystore.location":                    s.keystore,
		"ssl.truststore.location":                  s.truststore,
		"listener.name.controller.ssl.client.auth": "required",
		"ssl.principal.mapping.rules":              "RULE:^CN=(.*),O=Example$/$1/",
		"sasl.enabled.mechanisms":                  "SCRAM-SHA-512",
		"sasl.jaas.config": credentials.Package +
			`scram.ScramLoginModule required username="node" password="node-secret" user_admin="admin-secret";`,
		"connections.max.reauth.ms": "4000",
		"authorizer.class.name":     "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":               "User:node;User:admin",
	}})
	drive.Must(t, err)
	harness.CloseAfter(t, s.Cluster)
	for _, n := range s.Nodes() {
		n.Configure(map[string]string{"listeners": "SASL_SSL://" + n.Addr() + ",CONTROLLER://" + n.ControllerAddr()})
	}
	drive.Must(t, s.StartAll())
	s.admin = drive.Connect(t, s.Cluster, s.as("admin")...)
	return s
}

func (s *secured) as(user string) []kgo.Opt {
	return []kgo.Opt{
		kgo.DialTLSConfig(credentials.ClientTLS(nil, s.old, s.next)),
		kgo.SASL(scram.Auth{User: user, Pass: user + "-secret"}.AsSha512Mechanism()),
		kgo.DialTimeout(2 * time.Second), kgo.ProduceRequestTimeout(time.Second), kgo.RequestTimeoutOverhead(2 * time.Second),
	}
}

func TestSecuredClusterFailsOverAndRenewsItsCertificatesUnderLoad(t *testing.T) {
	s := startSecured(t)
	s.admin.CreateTopic(topic, 6, nil)
	writer := s.admin.StartWriter(topic, 0, 2*time.Millisecond)
	s.commitTransaction()

	s.renew()
	writer.AwaitProgress()
	for _, n := range s.Nodes() {
		if log := n.Log(); strings.Contains(log, "cannot fetch from a leader") || strings.Contains(log, "cannot authenticate") {
			t.Errorf("the renewals of certificates and logins disturbed node %d", n.ID())
		}
	}
	// Every node takes its turn, so each new connection between them needs the new authority.
	for _, victim := range s.Nodes() {
		drive.Must(t, victim.Kill())
		s.awaitReplaced(victim)
		writer.AwaitProgress()
		drive.Must(t, victim.Start())
		s.admin.AwaitInSync()
	}
	frozen := s.Node(1)
	drive.Must(t, frozen.Pause())
	s.awaitReplaced(frozen)
	writer.AwaitProgress()
	drive.Must(t, frozen.Resume())
	s.admin.AwaitInSync()
	s.commitTransaction()
	t.Logf("%d records were written and read back", s.admin.CheckWritten(writer))

	s.checkOutsiders()
	s.checkTools()
	s.checkClusterMetrics()
	s.checkSecrecy()
}

// renew moves the nodes to another authority, and ends their trust in the old one.
func (s *secured) renew() {
	renewed, witness := s.next.Issue(s.t, "node", time.Hour), s.next.Issue(s.t, "witness", time.Hour)
	credentials.Join(s.t, s.truststore, s.old.File, s.next.File)
	s.awaitOnEveryNode(func(ctx context.Context, n *harness.Node) error { return s.pingController(ctx, n, witness) })

	credentials.Join(s.t, s.keystore, renewed.Keystore)
	s.awaitOnEveryNode(func(ctx context.Context, n *harness.Node) error {
		for _, address := range []string{n.Addr(), n.ControllerAddr()} {
			conn, err := (&tls.Dialer{Config: credentials.ClientTLS(witness, s.next)}).DialContext(ctx, "tcp", address)
			if err != nil {
				return err
			}
			conn.Close()
		}
		return nil
	})

	credentials.Join(s.t, s.truststore, s.next.File)
	outdated := s.old.Issue(s.t, "node", time.Hour)
	s.awaitOnEveryNode(func(ctx context.Context, n *harness.Node) error {
		if s.pingController(ctx, n, outdated) == nil {
			return errors.New("the old authority is still trusted")
		}
		return nil
	})
}

func (s *secured) awaitOnEveryNode(check func(context.Context, *harness.Node) error) {
	s.t.Helper()
	for _, n := range s.Nodes() {
		drive.Eventually(s.t, func(ctx context.Context) error { return check(ctx, n) })
	}
}

func (s *secured) askController(ctx context.Context, n *harness.Node, own *credentials.Certificate, request kmsg.Request) (kmsg.Response, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(n.ControllerAddr()), kgo.DialTLSConfig(credentials.ClientTLS(own, s.old, s.next)))
	drive.Must(s.t, err)
	defer client.Close()
	return client.SeedBrokers()[0].Request(ctx, request)
}

func (s *secured) pingController(ctx context.Context, n *harness.Node, own *credentials.Certificate) error {
	_, err := s.askController(ctx, n, own, kmsg.NewPtrApiVersionsRequest())
	return err
}

func (s *secured) awaitReplaced(victim *harness.Node) {
	s.t.Helper()
	witness := s.Node(victim.ID()%3 + 1)
	client := drive.Franz(s.t, s.Cluster, append(s.as("admin"), kgo.SeedBrokers(witness.Addr()))...)
	defer client.Close()
	drive.Eventually(s.t, func(ctx context.Context) error {
		response, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client.SeedBrokers()[0])
		if err != nil {
			return err
		}
		for _, described := range response.Topics {
			for _, p := range described.Partitions {
				if p.Leader < 0 || slices.Contains(p.ISR, victim.ID()) {
					return fmt.Errorf("node %d has not been replaced in %+v", victim.ID(), p)
				}
			}
		}
		return nil
	})
}

// commitTransaction has markers, and the checks before them, cross between the brokers.
func (s *secured) commitTransaction() {
	name, ctx := fmt.Sprint("ledger-", time.Now().UnixNano()), drive.Context(s.t)
	s.admin.CreateTopic(name, 3, nil)
	producer := drive.Franz(s.t, s.Cluster,
		append(s.as("admin"), kgo.TransactionalID(name), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	drive.Must(s.t, producer.BeginTransaction())
	for partition := range int32(3) {
		drive.Must(s.t, producer.ProduceSync(ctx, &kgo.Record{Topic: name, Partition: partition}).FirstErr())
	}
	drive.Must(s.t, producer.EndTransaction(ctx, kgo.TryCommit))
	drive.Eventually(s.t, func(context.Context) error {
		if written := s.admin.Written(name); written != 6 {
			return fmt.Errorf("%d of three records and three markers are there", written)
		}
		return nil
	})
}

// checkOutsiders has those who can log in, but are no nodes, try what only nodes may.
func (s *secured) checkOutsiders() {
	ctx := drive.Context(s.t)
	altered, err := s.admin.Admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{
		{User: "eve", Mechanism: kadm.ScramSha512, Iterations: 4096, Password: "eve-secret"},
		{User: "admin", Mechanism: kadm.ScramSha512, Iterations: 4096, Password: "another"},
	})
	drive.Must(s.t, errors.Join(err, altered["eve"].Err))
	if err := altered["admin"].Err; !errors.Is(err, kerr.UnacceptableCredential) {
		s.t.Errorf("replacing a password that the settings declare gave %v", err)
	}

	topics, err := s.admin.Admin.ListTopics(ctx, topic)
	drive.Must(s.t, err)
	state := topics[topic].Partitions[0]
	fetch := kmsg.NewPtrFetchRequest()
	fetch.ReplicaID, fetch.ReplicaState.ID = state.Leader%3+1, state.Leader%3+1
	fetch.Topics = []kmsg.FetchRequestTopic{{
		Topic: topic, TopicID: topics[topic].ID, Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()},
	}}
	fetched, err := fetch.RequestWith(ctx, drive.Franz(s.t, s.Cluster, s.as("eve")...).Broker(int(state.Leader)))
	drive.Must(s.t, err)
	if err := kerr.ErrorForCode(fetched.Topics[0].Partitions[0].ErrorCode); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		s.t.Errorf("a client's fetch as a follower gave %v", err)
	}

	if s.pingController(ctx, s.Node(1), nil) == nil {
		s.t.Error("a controller answered a client without a certificate")
	}
	removed, err := s.askController(ctx, s.Node(1), s.next.Issue(s.t, "eve", time.Hour), &kmsg.RemoveRaftVoterRequest{VoterID: 2})
	drive.Must(s.t, err)
	if err := kerr.ErrorForCode(removed.(*kmsg.RemoveRaftVoterResponse).ErrorCode); !errors.Is(err, kerr.ClusterAuthorizationFailed) {
		s.t.Errorf("a client's removal of a voter gave %v", err)
	}
}

// checkTools manages a user with kafka-configs.
func (s *secured) checkTools() {
	settings := filepath.Join(s.t.TempDir(), "admin.properties")
	drive.Must(s.t, os.WriteFile(settings, fmt.Appendf(nil, `security.protocol=SASL_SSL
sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=%sscram.ScramLoginModule required username="admin" password="admin-secret";
ssl.truststore.type=PEM
ssl.truststore.location=%s
`, credentials.Package, s.truststore), 0o600))
	configs := func(args ...string) string {
		output, err := harness.RunKafkaTool(drive.Context(s.t), "", append([]string{
			"configs", "--bootstrap-server", s.Bootstrap(), "--command-config", settings, "--entity-type", "users", "--entity-name", "carol",
		}, args...)...)
		drive.Must(s.t, err)
		return output
	}
	configs("--alter", "--add-config", "SCRAM-SHA-512=[iterations=8192,password=carol-secret]")
	if output := configs("--describe"); !strings.Contains(output, "SCRAM-SHA-512=iterations=8192") {
		s.t.Errorf("kafka-configs describes the user as:\n%s", output)
	}
	drive.Must(s.t, drive.Franz(s.t, s.Cluster, s.as("carol")...).Ping(drive.Context(s.t)))
}

// checkClusterMetrics has each node log in to the others to ask for their offsets.
func (s *secured) checkClusterMetrics() {
	s.awaitOnEveryNode(func(ctx context.Context, n *harness.Node) error {
		page, err := drive.Scrape(ctx, n, "/metrics/cluster")
		if err != nil {
			return err
		}
		ends := regexp.MustCompile(`kafka_topic_partition_current_offset\{.*"orders"\} [1-9]`).FindAllString(page, -1)
		if len(ends) != 6 || !strings.Contains(page, "\nottla_scrape_partial 0\n") {
			return fmt.Errorf("node %d does not see the whole cluster:\n%.2000s", n.ID(), page)
		}
		return nil
	})
}

func (s *secured) checkSecrecy() {
	described, err := s.admin.Admin.DescribeBrokerConfigs(drive.Context(s.t), 1)
	drive.Must(s.t, errors.Join(err, described[0].Err))
	var shown strings.Builder
	for _, c := range described[0].Configs {
		fmt.Fprintln(&shown, c.Key, c.MaybeValue())
		for _, synonym := range c.Synonyms {
			fmt.Fprintln(&shown, *cmp.Or(synonym.Value, new("")))
		}
	}
	for _, n := range s.Nodes() {
		page, err := drive.Scrape(drive.Context(s.t), n, "/metrics")
		drive.Must(s.t, err)
		shown.WriteString(page + n.Log())
	}
	for line := range strings.Lines(shown.String()) {
		if strings.Contains(line, "-secret") || strings.Contains(line, "PRIVATE KEY") {
			s.t.Errorf("a secret is shown: %s", line)
		}
	}
	if !strings.Contains(shown.String(), "sasl.jaas.config") {
		s.t.Error("the setting that holds the secrets was not described")
	}
}
