package credentials

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
)

const (
	issuerName = "https://issuer.example"
	audience   = "brokers"
	// Package is where Kafka keeps its login modules.
	Package = "org.apache.kafka.common.security."
)

// An Issuer signs JWTs, and serves its key as a JWKS on loopback.
type Issuer struct {
	URL string
	t   testing.TB
	key *rsa.PrivateKey

	withdrawn atomic.Bool
}

// StartIssuer starts an Issuer that lasts until the test ends. All use the same key id.
func StartIssuer(t testing.TB) *Issuer {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	drive.Must(t, err)
	i := &Issuer{t: t, key: key}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if i.withdrawn.Load() {
			fmt.Fprint(w, `{"keys":[]}`)
			return
		}
		fmt.Fprintf(w, `{"keys":[{"kty":"RSA","kid":"one","use":"sig","alg":"RS256","e":"AQAB","n":%q}]}`, encode(key.N.Bytes()))
	}))
	t.Cleanup(server.Close)
	i.URL = server.URL + "/jwks"
	return i
}

// Withdraw takes the issuer's only key out of its JWKS.
func (i *Issuer) Withdraw() { i.withdrawn.Store(true) }

func encode(data []byte) string { return base64.RawURLEncoding.EncodeToString(data) }

// Claims are laid over those of a token that is valid for an hour.
type Claims map[string]any

// Token returns a signed token for user.
func (i *Issuer) Token(user string, changes Claims) string {
	unsigned := encode([]byte(`{"alg":"RS256","kid":"one"}`)) + "." + i.payload(user, changes)
	digest := sha256.Sum256([]byte(unsigned))
	signature, err := rsa.SignPKCS1v15(nil, i.key, crypto.SHA256, digest[:])
	drive.Must(i.t, err)
	return unsigned + "." + encode(signature)
}

// UnsignedToken returns a token that lacks nothing but a signature.
func (i *Issuer) UnsignedToken(user string) string {
	return encode([]byte(`{"alg":"none"}`)) + "." + i.payload(user, nil) + "."
}

func (i *Issuer) payload(user string, changes Claims) string {
	now := time.Now().Unix()
	claims := Claims{"iss": issuerName, "aud": audience, "sub": user, "iat": now - 7200, "exp": now + 3600}
	maps.Copy(claims, changes)
	data, err := json.Marshal(claims)
	drive.Must(i.t, err)
	return encode(data)
}

// SASLSettings make a listener offer every mechanism, on Ottla and on Kafka. PLAIN has the given
// users, each with the password NAME-secret, and the tokens are the issuer's.
func (i *Issuer) SASLSettings(listener string, plainUsers ...string) map[string]string {
	prefix := "listener.name." + strings.ToLower(listener) + "."
	var users strings.Builder
	for _, user := range plainUsers {
		fmt.Fprintf(&users, ` user_%s="%s-secret"`, user, user)
	}
	return map[string]string{
		prefix + "sasl.enabled.mechanisms":                        "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
		prefix + "plain.sasl.jaas.config":                         Package + "plain.PlainLoginModule required" + users.String() + ";",
		prefix + "scram-sha-256.sasl.jaas.config":                 Package + "scram.ScramLoginModule required;",
		prefix + "scram-sha-512.sasl.jaas.config":                 Package + "scram.ScramLoginModule required;",
		prefix + "oauthbearer.sasl.jaas.config":                   Package + "oauthbearer.OAuthBearerLoginModule required;",
		prefix + "oauthbearer.sasl.server.callback.handler.class": Package + "oauthbearer.OAuthBearerValidatorCallbackHandler",
		"sasl.oauthbearer.jwks.endpoint.url":                      i.URL,
		"sasl.oauthbearer.expected.issuer":                        issuerName,
		"sasl.oauthbearer.expected.audience":                      audience,
	}
}
