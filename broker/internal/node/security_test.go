package node_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/node"
	"github.com/ottla-dev/ottla/broker/internal/peer"
	"github.com/ottla-dev/ottla/broker/internal/sim/memnet"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
)

// A securedCluster has a controller, node 1, and room for brokers. Logins last two seconds.
type securedCluster struct {
	t       *testing.T
	network *memnet.Network
	keys    string
	metrics string            // ottla.metrics.listen
	log     testkit.LogBuffer // the warnings of all nodes
}

func (c *securedCluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("%v\n%s", err, c.log.String())
	}
}

func withSecuredCluster(t *testing.T, test func(*securedCluster)) {
	testkit.Bubble(t, func(t *testing.T) {
		c := &securedCluster{t: t, network: memnet.New(1), metrics: "off"}
		public, private, _ := ed25519.GenerateKey(nil)
		template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
		certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
		c.check(err)
		key, err := x509.MarshalPKCS8PrivateKey(private)
		c.check(err)
		c.keys = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})) +
			string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))
		_, err = c.start("1", "CONTROLLER://192.0.2.1:9093", "right")
		c.check(err)
		test(c)
	})
}

func (c *securedCluster) host(id string) *memnet.Process {
	return c.network.Start(netip.MustParseAddr("192.0.2." + id))
}

func (c *securedCluster) start(id, listener, password string) (*node.Node, error) {
	cfg, _, err := config.New(map[string]string{
		"node.id": id, "listeners": listener, "process.roles": map[bool]string{true: "controller", false: "broker"}[id == "1"],
		"controller.quorum.voters": "1@192.0.2.1:9093", "log.dirs": "/data", "ottla.metrics.listen": c.metrics,
		"listener.security.protocol.map": "CONTROLLER:SASL_SSL",
		"ssl.keystore.key":               c.keys, "ssl.truststore.certificates": c.keys, "ssl.endpoint.identification.algorithm": "",
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": "User:node",
		"sasl.enabled.mechanisms": "SCRAM-SHA-256", "connections.max.reauth.ms": "2000",
		"sasl.jaas.config": "org.apache.kafka.common.security.scram.ScramLoginModule required username=node password=" + password + ";",
	})
	c.check(err)
	ctx, cancel := context.WithTimeout(c.t.Context(), 5*time.Second)
	defer cancel()
	n, err := node.Start(ctx, node.Options{
		Config: cfg, FS: vfs.NewMem(1).Mount(), Network: c.host(id),
		Logger:    slog.New(slog.NewTextHandler(&c.log, &slog.HandlerOptions{Level: slog.LevelWarn})),
		OpenStore: func(string) (controller.Store, error) { return controller.NewMemStore(), nil },
	})
	if err == nil {
		c.t.Cleanup(n.Abort)
	}
	return n, err
}

func TestNodesRenewTheirLoginsUnnoticed(t *testing.T) {
	withSecuredCluster(t, func(c *securedCluster) {
		n, err := c.start("2", "SASL_SSL://192.0.2.2:9092", "right")
		c.check(err)
		time.Sleep(10 * time.Second)
		if c.log.String() != "" || !n.Image().Broker(2).Active() {
			c.t.Errorf("broker 2 is %+v, and the nodes warned:\n%s", n.Image().Broker(2), c.log.String())
		}
	})
}

func TestANodeWithAWrongPasswordIsKeptOutAndBothSayWhy(t *testing.T) {
	withSecuredCluster(t, func(c *securedCluster) {
		_, err := c.start("2", "SASL_SSL://192.0.2.2:9092", "mistaken")
		log := c.log.String()
		if err == nil || !strings.Contains(log, "cannot authenticate with another node") ||
			!strings.Contains(log, "wrong password for") || strings.Contains(log, "mistaken") {
			c.t.Errorf("the start gave %v, and the nodes warned:\n%s", err, log)
		}
	})
}

func TestAStrangerCanProbeASecuredListenerButDoNothingElse(t *testing.T) {
	withSecuredCluster(t, func(c *securedCluster) {
		ctx, stranger := c.t.Context(), c.host("9")
		dial := func() *peer.Conn {
			conn, err := peer.Dialer{Connect: stranger.Dial}.Dial(ctx, "192.0.2.1:9093")
			c.check(err)
			c.t.Cleanup(func() { conn.Close() })
			return conn
		}
		c.check(dial().Ping(ctx))
		if c.log.String() != "" {
			c.t.Errorf("a probe made the node warn:\n%s", c.log.String())
		}
		if _, err := dial().Request(ctx, kmsg.NewPtrDescribeClusterRequest()); err == nil || !strings.Contains(err.Error(), "speaks TLS") {
			c.t.Errorf("a request in plain text gave %v", err)
		}

		silent, err := stranger.Dial(ctx, "192.0.2.1:9093")
		c.check(err)
		defer silent.Close()
		start := time.Now()
		_, _ = io.Copy(io.Discard, silent)
		if time.Since(start).Round(time.Second) != 10*time.Second {
			c.t.Errorf("a client that never logged in was kept for %v", time.Since(start))
		}
	})
}

func TestListeningBeyondLoopbackWithoutAuthenticationIsWarnedOf(t *testing.T) {
	withSecuredCluster(t, func(c *securedCluster) {
		_, err := c.start("2", "PLAINTEXT://192.0.2.2:9092,SASL_SSL://192.0.2.2:9094", "right")
		c.check(err)
		if c.log.Count("without authentication") != 1 || !strings.Contains(c.log.String(), "listener=PLAINTEXT") {
			c.t.Errorf("the nodes warned:\n%s", c.log.String())
		}
	})
}

func TestASecuredNodeShowsOtherHostsItsMetricsOnlyAtAChosenAddress(t *testing.T) {
	for address, want := range map[string]int{"": http.StatusForbidden, "192.0.2.2:9644": http.StatusOK} {
		withSecuredCluster(t, func(c *securedCluster) {
			c.metrics = address
			_, err := c.start("2", "SASL_SSL://192.0.2.2:9092", "right")
			c.check(err)
			stranger := c.host("9")
			client := http.Client{Transport: &http.Transport{
				DisableKeepAlives: true,
				DialContext:       func(ctx context.Context, _, to string) (net.Conn, error) { return stranger.Dial(ctx, to) },
			}}
			for path, want := range map[string]int{"/metrics": want, "/readyz": http.StatusOK} {
				resp, err := client.Get("http://192.0.2.2:9644" + path)
				c.check(err)
				resp.Body.Close()
				if resp.StatusCode != want {
					c.t.Errorf("with the address %q, %s gave %s", address, path, resp.Status)
				}
			}
		})
	}
}
