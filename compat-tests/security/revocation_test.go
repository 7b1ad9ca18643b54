package security

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/ottla-dev/ottla/compat-tests/internal/credentials"
	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
	"github.com/ottla-dev/ottla/protocol"
	"github.com/ottla-dev/ottla/protocol/record"
)

// closingTime is many times the second that a node takes to close a revoked connection.
const closingTime = 30 * time.Second

// A connection is a single one, which unlike a client's is never made again.
type connection struct {
	*protocol.Client
	t      *testing.T
	socket net.Conn
}

// connectTo uses TLS unless config is nil.
func connectTo(t *testing.T, address string, config *tls.Config) connection {
	socket, err := net.Dial("tcp", address)
	drive.Must(t, err)
	t.Cleanup(func() { socket.Close() })
	drive.Must(t, socket.SetDeadline(time.Now().Add(drive.Patience)))
	if config != nil {
		config.ServerName = "127.0.0.1"
		socket = tls.Client(socket, config)
	}
	return connection{protocol.NewClient(socket, "test", 1<<20), t, socket}
}

func password(user, secret string) sasl.Mechanism {
	return scram.Auth{User: user, Pass: secret}.AsSha512Mechanism()
}

func (c connection) logIn(login sasl.Mechanism) error {
	_, err := c.LogIn(c.t.Context(), login, c.socket.RemoteAddr().String())
	return err
}

func (c connection) write() error {
	var batch record.Builder
	batch.Add(time.Now().UnixMilli(), nil, []byte("tea"))
	resp, err := protocol.Request[*kmsg.ProduceResponse](c.Client, &kmsg.ProduceRequest{
		Version: 7, Acks: -1, TimeoutMillis: 60_000,
		Topics: []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch.Build()}}}},
	})
	if err == nil && resp.Topics[0].Partitions[0].ErrorCode != 0 {
		c.t.Fatalf("a write got %+v", resp.Topics)
	}
	return err
}

// poll starts a fetch that waits an hour. await returns the bytes of records that it got.
func (c connection) poll(offset int64) (await func() int) {
	partition, req := kmsg.NewFetchRequestTopicPartition(), kmsg.NewPtrFetchRequest()
	partition.FetchOffset, partition.PartitionMaxBytes = offset, 1<<10
	req.Version, req.MinBytes, req.MaxWaitMillis = 11, 1, int32(time.Hour.Milliseconds())
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	sent, err := c.Send(req)
	drive.Must(c.t, err)
	return func() int {
		resp := req.ResponseKind().(*kmsg.FetchResponse)
		if c.ReceiveResponse(sent, resp) != nil {
			return 0
		}
		return len(resp.Topics[0].Partitions[0].RecordBatches)
	}
}

func (c connection) wantClosed(what string) {
	c.t.Helper()
	drive.Must(c.t, c.socket.SetDeadline(time.Now().Add(closingTime)))
	if _, err := c.socket.Read(make([]byte, 1)); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Errorf("%s is still open", what)
	}
}

// startWithListener starts a node that has an open listener, a topic, and a listener at address.
func startWithListener(
	t *testing.T, product harness.Product, protocol string, settings map[string]string,
) (own *drive.Client, address string) {
	cluster, err := harness.Prepare(harness.Options{Product: product, Settings: settings})
	drive.Must(t, err)
	harness.CloseAfter(t, cluster)
	n, address := cluster.Node(1), drive.FreeAddr(t)
	n.Configure(map[string]string{
		"listeners":                      "PLAINTEXT://" + n.Addr() + ",CONTROLLER://" + n.ControllerAddr() + "," + protocol + "://" + address,
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT," + protocol + ":" + protocol,
	})
	drive.Must(t, n.Start())
	own = drive.Connect(t, cluster)
	own.CreateTopic(topic, 1, nil)
	return own, address
}

func setPassword(t *testing.T, admin *kadm.Client, user, secret string) {
	altered, err := admin.AlterUserSCRAMs(drive.Context(t), nil,
		[]kadm.UpsertSCRAM{{User: user, Mechanism: kadm.ScramSha512, Iterations: 4096, Password: secret}})
	drive.Must(t, errors.Join(err, altered.Error()))
}

func TestConnectionsEndWithTheirUsersPassword(t *testing.T) {
	for name, revoke := range map[string]func(*testing.T, *kadm.Client){
		"changed": func(t *testing.T, admin *kadm.Client) { setPassword(t, admin, "alice", "new") },
		"deleted": func(t *testing.T, admin *kadm.Client) {
			deleted, err := admin.AlterUserSCRAMs(drive.Context(t), []kadm.DeleteSCRAM{{User: "alice", Mechanism: kadm.ScramSha512}}, nil)
			drive.Must(t, errors.Join(err, deleted.Error()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			own, address := startWithListener(t, harness.Ottla, "SASL_PLAINTEXT", map[string]string{"sasl.enabled.mechanisms": "SCRAM-SHA-512"})
			as := func(user string) connection {
				c := connectTo(t, address, nil)
				drive.Must(t, c.logIn(password(user, "old")))
				return c
			}
			setPassword(t, own.Admin, "alice", "old")
			writer, reader, idle := as("alice"), as("alice"), as("alice")
			setPassword(t, own.Admin, "bob", "old")
			bystander := as("bob")
			drive.Must(t, writer.write())
			awaitRecords := reader.poll(1)

			revoke(t, own.Admin)
			if writer.write() == nil || own.Written(topic) != 1 {
				t.Error("a write was stored after the change")
			}
			drive.Must(t, bystander.write())
			if awaitRecords() > 0 {
				t.Error("a long poll got a record that was written after the change")
			}
			idle.wantClosed("an idle connection")
			drive.Must(t, bystander.write())
		})
	}
}

func TestALongPollEndsWithItsLogin(t *testing.T) {
	t.Parallel()
	const lifetime = 3 * time.Second
	own, address := startWithListener(t, harness.Ottla, "SASL_PLAINTEXT",
		map[string]string{"sasl.enabled.mechanisms": "SCRAM-SHA-512", "connections.max.reauth.ms": "3000"})
	setPassword(t, own.Admin, "alice", "secret")
	reader := connectTo(t, address, nil)
	drive.Must(t, reader.logIn(password("alice", "secret")))
	awaitRecords := reader.poll(0)
	time.Sleep(2 * lifetime)
	own.Produce(&kgo.Record{Topic: topic})
	if awaitRecords() > 0 {
		t.Error("a long poll got a record that was written after its login had expired")
	}
}

func TestConnectionsEndWithTheTrustInTheirCertificate(t *testing.T) {
	t.Parallel()
	kept, dropped := credentials.NewAuthority(t, "kept"), credentials.NewAuthority(t, "dropped")
	truststore := filepath.Join(t.TempDir(), "authorities.pem")
	credentials.Join(t, truststore, kept.File, dropped.File)
	_, address := startWithListener(t, harness.Ottla, "SSL", map[string]string{
		"ssl.keystore.location": kept.Issue(t, "node", time.Hour).Keystore, "ssl.truststore.location": truststore,
		"ssl.client.auth": "required",
	})
	with := func(authority *credentials.Certificate, lifetime time.Duration) connection {
		c := connectTo(t, address, credentials.ClientTLS(authority.Issue(t, "app", lifetime), kept))
		drive.Must(t, c.write())
		return c
	}
	bystander, distrusted, expiring := with(kept, time.Hour), with(dropped, time.Hour), with(kept, 5*time.Second)

	credentials.Join(t, truststore, kept.File)
	distrusted.wantClosed("the connection of an authority that was taken out")
	expiring.wantClosed("the connection of a certificate that has expired")
	drive.Must(t, bystander.write())
}

func TestConnectionsEndWithTheKeyThatSignedTheirToken(t *testing.T) {
	t.Parallel()
	issuer := credentials.StartIssuer(t)
	settings := issuer.SASLSettings("SASL_PLAINTEXT", "bob")
	settings["sasl.oauthbearer.jwks.endpoint.refresh.ms"] = "1000"
	_, address := startWithListener(t, harness.Ottla, "SASL_PLAINTEXT", settings)
	token := oauth.Auth{Token: issuer.Token("alice", nil)}.AsMechanism()
	connected := connectTo(t, address, nil)
	drive.Must(t, connected.logIn(token))
	drive.Must(t, connected.write())

	issuer.Withdraw()
	connected.wantClosed("the connection of a key that was withdrawn")
	if connectTo(t, address, nil).logIn(token) == nil {
		t.Error("a key that was withdrawn still logs in")
	}
}

func TestATruststoreEndsAccess(t *testing.T) {
	for _, how := range []string{"by a revocation list", "while the keystore is unusable"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			kept, other := credentials.NewAuthority(t, "kept"), credentials.NewAuthority(t, "other")
			node, app := kept.Issue(t, "node", time.Hour), other.Issue(t, "app", time.Hour)
			truststore := filepath.Join(t.TempDir(), "authorities.pem")
			credentials.Join(t, truststore, kept.File, other.File)
			_, address := startWithListener(t, harness.Ottla, "SSL", map[string]string{
				"ssl.keystore.location": node.Keystore, "ssl.truststore.location": truststore, "ssl.client.auth": "required",
			})
			connected := connectTo(t, address, credentials.ClientTLS(app, kept))
			drive.Must(t, connected.write())

			bystander := other
			if how == "by a revocation list" {
				credentials.Join(t, truststore, kept.File, other.File, other.Revoke(t, app))
			} else {
				bystander = kept
				credentials.Join(t, node.Keystore, node.File)
				credentials.Join(t, truststore, kept.File)
			}
			connected.wantClosed("its connection")
			if connectTo(t, address, credentials.ClientTLS(app, kept)).write() == nil {
				t.Error("it can still connect and write")
			}
			drive.Must(t, connectTo(t, address, credentials.ClientTLS(bystander.Issue(t, "app", time.Hour), kept)).write())
		})
	}
}

func TestARestartedControllerAcceptsNoOldPassword(t *testing.T) {
	t.Parallel()
	cluster, err := harness.Prepare(harness.Options{Product: harness.Ottla, Nodes: 3, Settings: map[string]string{
		"listener.security.protocol.map": "CONTROLLER:SASL_PLAINTEXT",
		"sasl.enabled.mechanisms":        "SCRAM-SHA-512",
		"sasl.jaas.config":               credentials.Package + `scram.ScramLoginModule required username="node" password="node-secret";`,
	}})
	drive.Must(t, err)
	harness.CloseAfter(t, cluster)
	drive.Must(t, cluster.StartAll())
	own, behind := drive.Connect(t, cluster), cluster.Node(3)
	awaitLogin := func(user, secret string) {
		drive.Eventually(t, func(context.Context) error {
			probe, err := net.Dial("tcp", behind.ControllerAddr())
			if err != nil {
				return err
			}
			probe.Close()
			return connectTo(t, behind.ControllerAddr(), nil).logIn(password(user, secret))
		})
	}
	setPassword(t, own.Admin, "alice", "old")
	own.CreateTopic(topic, 1, nil) // an entry after it, so that the node has stored it as committed
	drive.Must(t, behind.Stop())
	setPassword(t, drive.Connect(t, cluster, kgo.SeedBrokers(cluster.Node(1).Addr())).Admin, "alice", "new")
	drive.Must(t, cluster.KillAll())

	drive.Must(t, behind.Spawn()) // alone, it cannot catch up
	awaitLogin("node", "node-secret")
	for range 10 { // which gives it a second to replay its log
		err := connectTo(t, behind.ControllerAddr(), nil).logIn(password("alice", "old"))
		if _, final := errors.AsType[*protocol.LoginError](err); err == nil || final {
			t.Fatalf("the old password gave %v, and should only be put off", err)
		}
	}

	drive.Must(t, cluster.StartAll())
	awaitLogin("alice", "new")
}
