package security

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla-dev/ottla/compat-tests/internal/credentials"
	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// An attempt is one client's try at writing a record, always over TLS.
type attempt struct {
	Name      string `json:"name"`
	Topic     string `json:"topic"`
	Address   string `json:"address"`
	Authority string `json:"authority"`
	Keystore  string `json:"keystore"`
	Mechanism string `json:"mechanism"`
	User      string `json:"user"`
	Secret    string `json:"secret"` // a password or a token
	// Patience ends the retries of a client that takes a closed connection for a passing fault.
	Patience int64 `json:"patienceMs"`

	authority, own *credentials.Certificate
	refusal        string // a pattern for the client's error, or "" if the attempt must succeed
}

// What the clients' errors must show. A certificate is refused by an alert, and missing SASL by a
// closed connection, which each client reports in words of its own.
const (
	wrongPlain = "Invalid username or password"
	wrongSCRAM = "invalid credentials with SASL mechanism SCRAM"
	badToken   = "invalid_token"
	anyError   = "."
)

// A stage is a node with a listener for SASL over TLS, and one for client certificates.
type stage struct {
	cluster  *harness.Cluster
	attempts []attempt
	scram    string // the address of a listener for SASL without TLS
}

func startStage(t *testing.T) stage {
	issuer, authority := credentials.StartIssuer(t), credentials.NewAuthority(t, "authority")
	cluster, addresses := issuer.StartNode(t, map[string]string{"LOGIN": "SASL_SSL", "MUTUAL": "SSL", "CLEAR": "SASL_PLAINTEXT"},
		issuer.SASLSettings("LOGIN", "alice"), issuer.SASLSettings("CLEAR", "alice"), map[string]string{
			"ssl.keystore.type": "PEM", "ssl.keystore.location": authority.Issue(t, "broker", time.Hour).Keystore,
			"ssl.truststore.type": "PEM", "ssl.truststore.location": authority.File,
			"listener.name.mutual.ssl.client.auth": "required",
			"ssl.principal.mapping.rules":          "RULE:^CN=(.*),O=Example$/$1/L",
			// So a write shows that the client was known as alice.
			"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
			"super.users":           "User:ANONYMOUS;User:alice",
		})
	admin := drive.Connect(t, cluster).Admin
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		altered, err := admin.AlterUserSCRAMs(drive.Context(t), nil,
			[]kadm.UpsertSCRAM{{User: "alice", Mechanism: mechanism, Iterations: 4096, Password: "alice-secret"}})
		drive.Must(t, errors.Join(err, altered.Error()))
	}

	withSASL := func(name, mechanism, secret, refusal string) attempt {
		return attempt{Name: name, Address: addresses["LOGIN"], Mechanism: mechanism, User: "alice", Secret: secret, refusal: refusal}
	}
	withCertificate := func(name string, own *credentials.Certificate, refusal string) attempt {
		return attempt{Name: name, Address: addresses["MUTUAL"], Keystore: own.Keystore, own: own, refusal: refusal}
	}
	expired := credentials.Claims{"exp": time.Now().Add(-time.Hour).Unix()}
	s := stage{cluster: cluster, scram: addresses["CLEAR"], attempts: []attempt{
		withCertificate("certificate", authority.Issue(t, "Alice", time.Hour), ""),
		withSASL("PLAIN", "PLAIN", "alice-secret", ""),
		withSASL("SCRAM-SHA-256", "SCRAM-SHA-256", "alice-secret", ""),
		withSASL("SCRAM-SHA-512", "SCRAM-SHA-512", "alice-secret", ""),
		withSASL("OAUTHBEARER", "OAUTHBEARER", issuer.Token("alice", nil), ""),

		withSASL("wrong PLAIN password", "PLAIN", "guess", wrongPlain),
		withSASL("wrong SCRAM password", "SCRAM-SHA-512", "guess", wrongSCRAM),
		withSASL("expired token", "OAUTHBEARER", issuer.Token("alice", expired), badToken),
		withSASL("unsigned token", "OAUTHBEARER", issuer.UnsignedToken("alice"), badToken),
		withSASL("no SASL", "", "", anyError),
		withCertificate("expired certificate", authority.Issue(t, "Alice", -time.Hour), anyError),
		withCertificate("foreign certificate", credentials.NewAuthority(t, "authority").Issue(t, "Alice", time.Hour), anyError),
		withCertificate("certificate without rights", authority.Issue(t, "Bob", time.Hour), "(?i)authoriz"),
		{Name: "no certificate", Address: addresses["MUTUAL"], refusal: anyError},
	}}
	for i := range s.attempts {
		a := &s.attempts[i]
		a.Authority, a.authority, a.Patience = authority.File, authority, time.Minute.Milliseconds()
		if a.refusal == anyError {
			a.Patience = 3000
		}
	}
	return s
}

func TestClientsLogInAndAreRefused(t *testing.T) {
	s := startStage(t)
	for name, try := range map[string]client{
		"java": driver(func() *exec.Cmd {
			return harness.KafkaCommand(t.Context(), harness.Kafka44, "../clients/drivers/Login.java")
		}),
		"kafka-python": driver(func() *exec.Cmd { return drive.Pinned("python", "../clients/drivers/login.py") }),
		"kafkajs":      driver(func() *exec.Cmd { return drive.Pinned("node", "../clients/drivers/login.js") }),
		"kcat":         oneByOne(kcat),
		"franz-go":     oneByOne(franz),
		"sarama":       oneByOne(saramaClient),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s.check(t, name, try)
		})
	}
	t.Run("franz-go's own tests", func(t *testing.T) {
		t.Parallel()
		cmd := exec.Command("go", "test", "-v", "-count=1", "-run=^TestSCRAM", "github.com/twmb/franz-go/pkg/kgo")
		cmd.Env = append(os.Environ(), "KGO_SEEDS="+s.cluster.Bootstrap(), "KGO_TEST_RF=1",
			"KGO_TEST_SCRAM_SEEDS="+s.scram, "KGO_TEST_SCRAM=alice:alice-secret")
		output := drive.Run(t, cmd)
		for _, test := range []string{"TestSCRAMAuth", "TestSCRAMAuthBadCredentials"} {
			if !strings.Contains(output, "--- PASS: "+test+" ") {
				t.Errorf("%s did not pass:\n%s", test, output)
			}
		}
	})
}

func (s stage) check(t *testing.T, name string, try client) {
	own := drive.Connect(t, s.cluster)
	own.CreateTopic(name, 1, nil)
	attempts := slices.DeleteFunc(slices.Clone(s.attempts), func(a attempt) bool {
		// kcat cannot be handed a token. It makes unsigned ones, and that is tried.
		return name == "kcat" && (a.Name == "OAUTHBEARER" || a.Name == "expired token")
	})
	var want, written []string
	for i, a := range attempts {
		attempts[i].Topic = name
		if a.refusal == "" {
			want = append(want, a.Name)
		}
	}
	outcomes := try(t, attempts)
	for _, a := range attempts {
		outcome := outcomes[a.Name]
		if name == "kafkajs" && a.refusal == badToken {
			a.refusal = "Closed connection" // it takes the challenge that carries the status for a success
		}
		t.Logf("%s: %.200s", a.Name, outcome)
		if (outcome == "ok") != (a.refusal == "") || !regexp.MustCompile(a.refusal).MatchString(outcome) {
			t.Errorf("%s ended with %q, want %q", a.Name, outcome, a.refusal)
		}
	}
	own.Scan(name, func(r *kgo.Record) { written = append(written, string(r.Value)) })
	if !slices.Equal(written, want) {
		t.Errorf("the topic holds %q, want %q", written, want)
	}
}

// A client returns the outcome of each attempt by its name: "ok", or an error.
type client func(*testing.T, []attempt) map[string]string

func oneByOne(write func(context.Context, attempt) error) client {
	return func(t *testing.T, attempts []attempt) map[string]string {
		outcomes := map[string]string{}
		for _, a := range attempts {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(a.Patience)*time.Millisecond)
			outcomes[a.Name] = "ok"
			if err := write(ctx, a); err != nil {
				outcomes[a.Name] = fmt.Sprint(err)
			}
			cancel()
		}
		return outcomes
	}
}
