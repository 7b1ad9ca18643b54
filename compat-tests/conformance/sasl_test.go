package conformance

import (
	"encoding/binary"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/ottla-dev/ottla/compat-tests/internal/credentials"
	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
)

func (c *client) handshake(mechanism string) *kmsg.SASLHandshakeResponse {
	c.Helper()
	return call[*kmsg.SASLHandshakeResponse](c, &kmsg.SASLHandshakeRequest{Mechanism: mechanism})
}

func (c *client) authenticate(token []byte) *kmsg.SASLAuthenticateResponse {
	c.Helper()
	return call[*kmsg.SASLAuthenticateResponse](c, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: token})
}

// converse runs a client's side of a mechanism until it is done, or until exchange returns false.
func (c *client) converse(mechanism sasl.Mechanism, exchange func(token []byte) (answer []byte, ok bool)) {
	c.Helper()
	c.ok("handshake", c.handshake(mechanism.Name()).ErrorCode)
	session, token, err := mechanism.Authenticate(c.Context(), c.link.address)
	for done := false; !done; {
		drive.Must(c, err)
		answer, ok := exchange(token)
		if !ok {
			return
		}
		done, token, err = session.Challenge(answer)
	}
	drive.Must(c, err)
}

// logInWith returns the last response of the exchange.
func (c *client) logInWith(mechanism sasl.Mechanism) (last *kmsg.SASLAuthenticateResponse) {
	c.Helper()
	c.converse(mechanism, func(token []byte) ([]byte, bool) {
		last = c.authenticate(token)
		return last.SASLAuthBytes, last.ErrorCode == 0
	})
	return last
}

func (c *client) sendBare(token []byte) {
	c.write(append(binary.BigEndian.AppendUint32(nil, uint32(len(token))), token...))
}

func (c *client) expectLoggedIn() {
	c.Helper()
	equal(c, "brokers", len(call[*kmsg.MetadataResponse](c, metadataRequest()).Brokers), 1)
}

func (c *client) expectLoginRefused(response *kmsg.SASLAuthenticateResponse, message string) {
	c.Helper()
	c.code("login", response.ErrorCode, kerr.SaslAuthenticationFailed)
	c.check(strings.HasPrefix(text(response.ErrorMessage), message), "the message is %s", text(response.ErrorMessage))
	c.expectClosed()
}

func TestSASLIsOutOfPlaceOnAnOpenListener(t *testing.T) {
	for _, key := range []kmsg.Key{kmsg.SASLHandshake, kmsg.SASLAuthenticate} {
		t.Run(key.Name(), func(t *testing.T) {
			all(key).each(t, func(c *client) {
				for _, c := range c.onBothListeners() {
					c.code("handshake", c.handshake("PLAIN").ErrorCode, kerr.IllegalSaslState)
					c.code("authenticate", c.authenticate([]byte("\x00a\x00b")).ErrorCode, kerr.IllegalSaslState)
					c.stillServes()
				}
			})
		})
	}
}

// A saslNode has a listener with every mechanism, and another whose logins last briefSession.
type saslNode struct {
	issuer    *credentials.Issuer
	addresses map[string]string
	good      []sasl.Mechanism // all for alice
}

const briefSession = 3 * time.Second

func plainUser(name string) sasl.Mechanism {
	return plain.Auth{User: name, Pass: name + "-secret"}.AsMechanism()
}

func TestSASLListener(t *testing.T) {
	if all(kmsg.SASLAuthenticate).onTarget().to < 0 {
		t.Skipf("%s is not the reference for these versions", target.product)
	}
	n := saslNode{issuer: credentials.StartIssuer(t)}
	cluster, addresses := n.issuer.StartNode(t, map[string]string{"LOGIN": "SASL_PLAINTEXT", "BRIEF": "SASL_PLAINTEXT"},
		n.issuer.SASLSettings("LOGIN", "alice", "bob"), n.issuer.SASLSettings("BRIEF", "alice", "bob"),
		map[string]string{"listener.name.brief.plain.connections.max.reauth.ms": "3000"})
	n.addresses, addresses["open"] = addresses, cluster.Bootstrap()
	for _, address := range addresses {
		var err error
		target.advertised[address], err = askVersions(address) // nothing runs beside this test
		drive.Must(t, err)
		defer delete(target.advertised, address)
	}
	admin := &client{T: t, link: &link{address: cluster.Bootstrap()}, key: -1}
	for _, mechanism := range []int8{scram256, scram512} {
		admin.ok("store", admin.alterCredentials(nil, scramPassword("alice", mechanism, 4096, "alice-secret")))
	}
	admin.awaitCredentials("alice", 2)
	alice := scram.Auth{User: "alice", Pass: "alice-secret"}
	n.good = []sasl.Mechanism{
		plainUser("alice"), alice.AsSha256Mechanism(), alice.AsSha512Mechanism(),
		oauth.Auth{Token: n.issuer.Token("alice", nil)}.AsMechanism(),
	}

	// The group ends only when its parallel cases have.
	t.Run("cases", func(t *testing.T) {
		for name, c := range map[string]struct {
			span
			body func(*client)
		}{
			"every mechanism logs in":              {all(kmsg.SASLAuthenticate), n.everyMechanismLogsIn},
			"tokens are bare after handshake v0":   {all(kmsg.SASLHandshake).until(0), n.tokensAreBare},
			"another mechanism is refused":         {all(kmsg.SASLHandshake), n.anotherMechanismIsRefused},
			"wrong passwords are refused":          {all(kmsg.SASLAuthenticate), n.wrongPasswordsAreRefused},
			"bad tokens are refused":               {latest(kmsg.SASLAuthenticate), n.badTokensAreRefused},
			"nothing is served before a login":     {latest(kmsg.SASLAuthenticate), n.nothingIsServedBefore},
			"a session ends unless it is renewed":  {all(kmsg.SASLAuthenticate).since(1), n.sessionsEnd},
			"a renewal cannot change who it is":    {latest(kmsg.SASLAuthenticate), n.renewalKeepsTheUser},
			"a deleted credential stops new login": {latest(kmsg.SASLAuthenticate), n.deletedCredentialIsRefused},
		} {
			t.Run(name, func(t *testing.T) { c.each(t, func(on *client) { c.body(on.at(addresses["LOGIN"])) }) })
		}
	})
}

func (n saslNode) everyMechanismLogsIn(c *client) {
	for _, mechanism := range n.good {
		c.part(mechanism.Name(), func(c *client) {
			c.stillServes()
			last := c.logInWith(mechanism)
			c.ok("login", last.ErrorCode)
			expires := c.version >= 1 && mechanism.Name() == "OAUTHBEARER"
			lifetime := time.Duration(last.SessionLifetimeMillis) * time.Millisecond
			c.check(lifetime <= time.Hour && lifetime > 0 == expires, "the session lasts %v", lifetime)
			c.expectLoggedIn()
			c.code("a stray token", c.authenticate([]byte("x")).ErrorCode, kerr.IllegalSaslState)
			c.expectLoggedIn()
		})
	}
}

func (n saslNode) tokensAreBare(c *client) {
	for _, mechanism := range n.good {
		c.part(mechanism.Name(), func(c *client) {
			c.converse(mechanism, func(token []byte) ([]byte, bool) {
				c.sendBare(token)
				var size uint16
				drive.Must(c, binary.Read(c.link.conn, binary.BigEndian, &size))
				equal(c, "the upper half of the size", size, 0)
				drive.Must(c, binary.Read(c.link.conn, binary.BigEndian, &size))
				answer := make([]byte, size)
				_, err := io.ReadFull(c.link.conn, answer)
				drive.Must(c, err)
				return answer, true
			})
			c.expectLoggedIn()
		})
	}
	c.ok("handshake", c.handshake("PLAIN").ErrorCode)
	c.sendBare([]byte("\x00alice\x00wrong"))
	c.expectClosed()
}

func (saslNode) anotherMechanismIsRefused(c *client) {
	response := c.handshake("GSSAPI")
	c.code("handshake", response.ErrorCode, kerr.UnsupportedSaslMechanism)
	sameItems(c, "mechanisms", response.SupportedMechanisms, []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"})
	c.expectClosed()
}

func (saslNode) wrongPasswordsAreRefused(c *client) {
	const (
		wrongPlain = "Authentication failed: Invalid username or password"
		wrongSCRAM = "Authentication failed during authentication due to invalid credentials with SASL mechanism SCRAM-SHA-"
		asAnother  = "Authentication failed: Client requested an authorization id that is different from username"
	)
	for name, bad := range map[string]struct {
		mechanism sasl.Mechanism
		message   string
	}{
		"PLAIN password": {plain.Auth{User: "alice", Pass: "bob-secret"}.AsMechanism(), wrongPlain},
		"PLAIN user":     {plainUser("nobody"), wrongPlain},
		"PLAIN as bob":   {plain.Auth{Zid: "bob", User: "alice", Pass: "alice-secret"}.AsMechanism(), asAnother},
		"SCRAM password": {scram.Auth{User: "alice", Pass: "bob-secret"}.AsSha256Mechanism(), wrongSCRAM + "256"},
		"SCRAM user":     {scram.Auth{User: "bob", Pass: "bob-secret"}.AsSha512Mechanism(), wrongSCRAM + "512"},
		"SCRAM as bob":   {scram.Auth{Zid: "bob", User: "alice", Pass: "alice-secret"}.AsSha256Mechanism(), asAnother},
	} {
		c.part(name, func(c *client) { c.expectLoginRefused(c.logInWith(bad.mechanism), bad.message) })
	}
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "OAUTHBEARER"} {
		c.part("nonsense for "+mechanism, func(c *client) {
			c.ok("handshake", c.handshake(mechanism).ErrorCode)
			c.expectLoginRefused(c.authenticate([]byte("nonsense")), "")
		})
	}
}

func (n saslNode) badTokensAreRefused(c *client) {
	const status = `{"status":"invalid_token"}`
	hourAgo := time.Now().Add(-time.Hour).Unix()
	for name, token := range map[string]string{
		"expired":          n.issuer.Token("alice", credentials.Claims{"exp": hourAgo}),
		"never expiring":   n.issuer.Token("alice", credentials.Claims{"exp": nil}),
		"not yet valid":    n.issuer.Token("alice", credentials.Claims{"nbf": hourAgo + 5400}),
		"another issuer":   n.issuer.Token("alice", credentials.Claims{"iss": "https://other.example"}),
		"another audience": n.issuer.Token("alice", credentials.Claims{"aud": "others"}),
		"no subject":       n.issuer.Token("", nil),
		"another key":      credentials.StartIssuer(c).Token("alice", nil),
		"unsigned":         n.issuer.UnsignedToken("alice"),
	} {
		c.part(name, func(c *client) {
			c.ok("handshake", c.handshake("OAUTHBEARER").ErrorCode)
			challenge := c.authenticate([]byte("n,,\x01auth=Bearer " + token + "\x01\x01"))
			c.ok("the challenge", challenge.ErrorCode)
			equal(c, "the challenge", string(challenge.SASLAuthBytes), status)
			c.expectLoginRefused(c.authenticate([]byte{1}), status)
		})
	}
}

func (saslNode) nothingIsServedBefore(c *client) {
	c.part("a request", func(c *client) {
		c.send(metadataRequest())
		c.expectClosed()
	})
	c.part("a large frame", func(c *client) {
		c.write(binary.BigEndian.AppendUint32(nil, 524288+1))
		c.expectClosed()
	})
	c.part("a request in place of a token", func(c *client) {
		c.ok("handshake", c.handshake("PLAIN").ErrorCode)
		c.send(metadataRequest())
		if target.product.IsKafka() { // Kafka first answers with an error, where the response has room for one
			equal(c, "brokers", len(receive[*kmsg.MetadataResponse](c).Brokers), 0)
		}
		c.expectClosed()
	})
}

func (n saslNode) sessionsEnd(c *client) {
	c = c.at(n.addresses["BRIEF"])
	for range 2 {
		equal(c, "lifetime", c.logInWith(plainUser("alice")).SessionLifetimeMillis > briefSession.Milliseconds()/2, true)
		c.expectLoggedIn()
		time.Sleep(briefSession + 100*time.Millisecond)
	}
	c.send(metadataRequest())
	c.expectClosed()
}

func (n saslNode) renewalKeepsTheUser(c *client) {
	c = c.at(n.addresses["BRIEF"])
	c.ok("login", c.logInWith(plainUser("alice")).ErrorCode)
	c.expectLoginRefused(c.logInWith(plainUser("bob")), "Cannot change")

	c = c.another()
	c.ok("login", c.logInWith(plainUser("alice")).ErrorCode)
	if target.product.IsKafka() { // Kafka hangs up on another mechanism without a reason
		c.ok("handshake", c.handshake("SCRAM-SHA-256").ErrorCode)
		c.send(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,n=alice,r=a")})
		c.expectClosed()
	} else {
		c.expectLoginRefused(c.logInWith(n.good[1]), "Cannot change")
	}
}

func (n saslNode) deletedCredentialIsRefused(c *client) {
	admin, carol := c.at(n.addresses["open"]), scram.Auth{User: "carol, =", Pass: "pässword"}.AsSha256Mechanism()
	c.ok("store", admin.alterCredentials(nil, scramPassword("carol, =", scram256, 4096, "pässword")))
	admin.awaitCredentials("carol, =", 1)
	c.ok("login", c.logInWith(carol).ErrorCode)
	c.ok("delete", admin.alterCredentials([]scramDeletion{{Name: "carol, =", Mechanism: scram256}}))
	c.applied("the login fails", func() bool { return c.another().logInWith(carol).ErrorCode == kerr.SaslAuthenticationFailed.Code })
	if target.product.IsKafka() { // Kafka goes on serving the deleted user
		c.expectLoggedIn()
	} else {
		c.expectClosed()
	}
}
