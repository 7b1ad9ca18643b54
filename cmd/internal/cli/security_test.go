package cli_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/ottla-dev/ottla/broker/brokertest"
	"github.com/ottla-dev/ottla/cmd/internal/cli"
	"github.com/ottla-dev/ottla/protocol"
)

// selfSigned returns a PEM file with a certificate for 127.0.0.1 and its key.
func selfSigned(t *testing.T, name string) string {
	public, key, err := ed25519.GenerateKey(nil)
	check(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	check(t, err)
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	return fileWith(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))+
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encodedKey})))
}

// startSecured starts a broker with logins and ACLs. It returns the shells of a stranger and of
// the administrator.
func startSecured(t *testing.T) (stranger, admin shell, cluster *brokertest.Cluster) {
	stranger, cluster = start(t,
		brokertest.Setting("listener.security.protocol.map", "CLIENT:SASL_PLAINTEXT"),
		brokertest.Setting("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"),
		brokertest.Setting("listener.name.client.plain.sasl.jaas.config",
			`org.apache.kafka.common.security.plain.PlainLoginModule required user_admin="secret";`),
		brokertest.Setting("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
		brokertest.Setting("super.users", "User:admin;User:ANONYMOUS"))
	return stranger, stranger.as("admin", "secret").with("--sasl-mechanism", "plain"), cluster
}

func (s shell) as(user, password string) shell {
	return s.with("-u", user, "--sasl-password-file", fileWith(s.t, password+"\n"))
}

func TestTLSMistakesAreToldApart(t *testing.T) {
	server, client := selfSigned(t, "broker"), selfSigned(t, "alice")
	sh, _ := start(t, brokertest.Setting("listener.security.protocol.map", "CLIENT:SSL"),
		brokertest.Setting("ssl.keystore.location", server), brokertest.Setting("ssl.truststore.location", client),
		brokertest.Setting("ssl.client.auth", "required"))
	sh.run("topic list").exits(3, "the listener uses TLS", "add --tls")
	sh.run("topic list --tls-ca", client).exits(3, "not trusted here", "--tls-ca")
	sh = sh.with("--tls-ca", server)
	sh.run("topic list --tls-server-name elsewhere").exits(3, "use a name that the certificate has")
	sh.run("topic list").exits(3, "--tls-cert")

	sh = sh.with("--tls-cert", client)
	sh.ok("produce notes sealed")
	sh.ok("consume notes -g readers -n 1").prints("sealed\n")
	sh.ok("group describe readers").shows("a member joined: ottla-cli")
	sh.ok("doctor")
}

func TestLoginMistakesAreToldApart(t *testing.T) {
	stranger, admin, _ := startSecured(t)
	stranger.run("topic list").exits(4, "needs a login, by PLAIN or SCRAM-SHA-256", "--sasl-user")
	stranger.as("admin", "wrong").run("topic list --sasl-mechanism PLAIN").exits(4, "the login is refused")
	stranger.run("doctor --sasl-token-file", fileWith(t, "token")).exits(4).shows("not OAUTHBEARER")
	admin.ok("doctor")
	shellFor(t, brokertest.Start(t).Addr()).as("admin", "secret").run("topic list").exits(4, "takes no login")
}

func TestATokenLogsIn(t *testing.T) {
	public, key, err := ed25519.GenerateKey(nil)
	check(t, err)
	keys := fileWith(t, fmt.Sprintf(`{"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": "1", "x": %q}]}`,
		base64.RawURLEncoding.EncodeToString(public)))
	token := jwt.NewWithClaims(jwt.SigningMethodEdDSA,
		jwt.MapClaims{"iss": "issuer", "aud": "brokers", "sub": "alice", "exp": time.Now().Add(time.Hour).Unix()})
	token.Header["kid"] = "1"
	signed, err := token.SignedString(key)
	check(t, err)

	sh, _ := start(t, brokertest.Setting("listener.security.protocol.map", "CLIENT:SASL_PLAINTEXT"),
		brokertest.Setting("sasl.enabled.mechanisms", "OAUTHBEARER"),
		brokertest.Setting("sasl.oauthbearer.jwks.endpoint.url", "file://"+keys),
		brokertest.Setting("sasl.oauthbearer.expected.issuer", "issuer"),
		brokertest.Setting("sasl.oauthbearer.expected.audience", "brokers"))
	sh.ok("topic create orders --sasl-token-file", fileWith(t, signed))
	sh.run("topic list --sasl-token-file", fileWith(t, "no-token")).exits(4)
}

// The commands ask for the history only after a DescribeGroups, which would hide a missing check.
func TestRebalancesAreOnlyForThoseWhoMayDescribeTheGroup(t *testing.T) {
	_, admin, cluster := startSecured(t)
	admin.fed("pw").ok("user create alice")
	admin.ok("produce notes a")
	admin.ok("consume notes -g readers -n 1")
	ask := func(login sasl.Mechanism) ([]protocol.Rebalance, error) {
		return cli.AskForRebalances(within(t), cluster.Addr(), login, "readers")
	}
	if _, err := ask(nil); !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("without a login: %v", err)
	}
	alice := scram.Auth{User: "alice", Pass: "pw"}.AsSha256Mechanism()
	if got, err := ask(alice); !errors.Is(err, kerr.GroupAuthorizationFailed) || len(got) > 0 {
		t.Errorf("without an ACL: %v, %v", got, err)
	}
	admin.ok("acl create --principal alice --group readers --operation describe")
	if got, err := ask(alice); err != nil || len(got) == 0 {
		t.Errorf("with an ACL: %v, %v", got, err)
	}
}
