package auth

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
)

type signer struct {
	id     string
	public ed25519.PublicKey
	key    ed25519.PrivateKey
}

func newSigner(id string) signer {
	public, key, _ := ed25519.GenerateKey(nil)
	return signer{id, public, key}
}

func (s signer) unsigned(method jwt.SigningMethod, changes jwt.MapClaims) *jwt.Token {
	claims := jwt.MapClaims{"iss": "issuer", "aud": "brokers", "sub": "alice", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, changes)
	token := jwt.NewWithClaims(method, claims)
	token.Header["kid"] = s.id
	return token
}

func (s signer) token(changes jwt.MapClaims) string {
	return must(s.unsigned(jwt.SigningMethodEdDSA, changes).SignedString(s.key))
}

// keySet also lists a key of an unknown type.
func keySet(signers ...signer) []byte {
	set := []byte(`{"keys":[{"kty":"new"}`)
	for _, s := range signers {
		set = fmt.Appendf(set, `,{"kty":"OKP","crv":"Ed25519","kid":%q,"x":%q}`, s.id, base64.RawURLEncoding.EncodeToString(s.public))
	}
	return append(set, "]}"...)
}

func publish(t testing.TB, fsys vfs.FS, s signer) { check(t, vfs.Replace(fsys, "/jwks", keySet(s))) }

func tokenSettings(url string) settings {
	return settings{
		"sasl.enabled.mechanisms": "OAUTHBEARER", "sasl.oauthbearer.jwks.endpoint.url": url,
		"sasl.oauthbearer.expected.issuer": "issuer", "sasl.oauthbearer.expected.audience": "others,brokers",
	}
}

func bear(login *Login, token string) (string, error) {
	return present(login, config.OAuthBearer, "n,,\x01auth=Bearer "+token+"\x01\x01", "\x01")
}

func TestOnlyAValidTokenLogsInAndOnlyUntilItExpires(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		fsys, s := vfs.NewMem(1).Mount(), newSigner("one")
		publish(t, fsys, s)
		l, _ := open(t, fsys, "SASL_PLAINTEXT", tokenSettings("file:///jwks"), settings{"sasl.oauthbearer.sub.claim.name": "azp"})
		expiring := func(in time.Duration) string {
			return s.token(jwt.MapClaims{"azp": "app", "aud": []string{"x", "brokers"}, "exp": time.Now().Add(in).Unix()})
		}
		for in, lifetime := range map[time.Duration]time.Duration{time.Minute: time.Minute, -10 * time.Second: 20 * time.Second} {
			login := l.NewLogin()
			if principal, err := bear(login, expiring(in)); principal != "User:app" || login.Lifetime() != lifetime {
				t.Errorf("a token that expires in %v made it %q for %v: %v", in, principal, login.Lifetime(), err)
			}
		}
		for reason, token := range map[string]string{
			"expired":               expiring(-31 * time.Second),
			"lacks the claim":       s.token(nil),
			"signature is invalid":  newSigner("one").token(nil),
			"method none":           must(s.unsigned(jwt.SigningMethodNone, nil).SignedString(jwt.UnsafeAllowNoneSignatureType)),
			"method HS256":          must(s.unsigned(jwt.SigningMethodHS256, nil).SignedString([]byte(s.public))),
			"invalid audience":      s.token(jwt.MapClaims{"aud": "x"}),
			"iss claim is required": s.token(jwt.MapClaims{"iss": ""}),
		} {
			_, err := bear(l.NewLogin(), token)
			wantError(t, reason, err, reason)
			if err != nil && strings.Contains(err.Error(), token) {
				t.Errorf("%s: the token is in the error", reason)
			}
		}
	})
}

func TestKeysFollowTheIssuerWithoutClientsBeingAbleToHammerIt(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		disk, one, two := vfs.NewMem(1), newSigner("one"), newSigner("two")
		fsys := disk.Mount()
		publish(t, fsys, one)
		l, log := open(t, fsys, "SASL_PLAINTEXT", tokenSettings("file:/jwks"))
		const accepted, refused = true, false
		expect := func(when string, s signer, wantAccepted bool) {
			t.Helper()
			if _, err := bear(l.NewLogin(), s.token(nil)); (err == nil) != wantAccepted {
				t.Fatalf("%s, key %s gave %v", when, s.id, err)
			}
		}
		publish(t, fsys, two)
		expect("on first sight", two, accepted)
		expect("once withdrawn", one, refused)

		check(t, fsys.Remove("/jwks"))
		for range 100 {
			time.Sleep(jwksMinInterval / 10)
			expect("while the issuer is down", two, accepted)
			expect("while the issuer is down", one, refused)
		}
		if reads := log.Count("cannot read the keys"); reads == 0 || reads > 10 {
			t.Errorf("the keys were read %d times", reads)
		}

		publish(t, fsys, two)
		time.Sleep(3 * jwksMinInterval)
		publish(t, fsys, one)
		time.Sleep(time.Hour)
		expect("after the hourly read", two, refused)
	})
}

func TestKeysComeOverHTTPSFromAnIssuerThatWasDownAtTheStart(t *testing.T) {
	s := newSigner("one")
	var up atomic.Bool
	issuer := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !up.Load() && r.URL.Path != "/elsewhere" {
			http.Redirect(w, r, "/elsewhere", http.StatusFound)
			return
		}
		_, _ = w.Write(keySet(s))
	}))
	defer issuer.Close()
	fsys := vfs.NewMem(1).Mount()
	check(t, vfs.Replace(fsys, "/ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw})))
	l, log := open(t, fsys, "SASL_PLAINTEXT", tokenSettings(strings.Replace(issuer.URL, "//", "//hunter2@", 1)+"/keys?key=hunter2"),
		settings{"sasl.jaas.config": modules + `oauthbearer.OAuthBearerLoginModule required ssl.truststore.location="/ca.pem";`})
	if log.Count("HTTP status 302") == 0 {
		t.Error("the redirect was followed, or not reported")
	}
	if log.Count(issuer.URL+"/keys") == 0 || log.Count("hunter2") != 0 {
		t.Errorf("the log should show the address without its secrets:\n%s", log)
	}
	up.Store(true)
	must(bear(l.NewLogin(), s.token(nil)))

	_, _, err := tryOpen(t, fsys, "SASL_PLAINTEXT", tokenSettings("file:/ca.pem"))
	wantError(t, "a file that is no JWKS", err, "not a JSON Web Key Set")
}

// Whatever the issuer publishes, a token that nobody has signed is refused, and nothing panics.
func FuzzJWKS(f *testing.F) {
	f.Add(keySet(newSigner("one")))
	f.Add([]byte(`{"keys":[{"kty":"RSA","kid":"one","n":"AQAB","e":"AQAB"},{"kty":"oct","kid":"one","k":"AQAB"}]}`))
	f.Add([]byte(`{"keys":[{"kty":"EC","kid":"one","crv":"P-256","x":"AQAB","y":"AQAB"}]}`))
	var forged []string
	for _, method := range []jwt.SigningMethod{jwt.SigningMethodEdDSA, jwt.SigningMethodRS256, jwt.SigningMethodES256} {
		text := must(signer{id: "one"}.unsigned(method, nil).SigningString())
		forged = append(forged, text+"."+base64.RawURLEncoding.EncodeToString([]byte(strings.Repeat("\x01", 64))))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		keys, err := parseJWKS(t.Context(), data)
		if err != nil {
			return
		}
		for _, token := range forged {
			if _, err := jwt.Parse(token, keys.lookup); err == nil {
				t.Errorf("%s was accepted", token)
			}
		}
	})
}

func TestLoginsThatArriveTogetherWithANewKeyAllSucceedAtOnce(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		fsys, next := vfs.NewMem(1).Mount(), newSigner("two")
		publish(t, fsys, newSigner("one"))
		l, _ := open(t, fsys, "SASL_PLAINTEXT", tokenSettings("file:/jwks"))
		publish(t, fsys, next)
		began := time.Now()
		var logins sync.WaitGroup
		for range 20 {
			logins.Go(func() {
				if _, err := bear(l.NewLogin(), next.token(nil)); err != nil || time.Since(began) > 0 {
					t.Errorf("after %v: %v", time.Since(began), err)
				}
			})
		}
		logins.Wait()
	})
}

func TestAMalformedKeyOrAnAnswerThatIsNoSetCostsNoGoodKey(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		fsys, s := vfs.NewMem(1).Mount(), newSigner("one")
		malformed := strings.Replace(string(keySet(s)), `{"kty":"new"}`, `{"kty":"RSA","n":"!"},{"kty":7}`, 1)
		check(t, vfs.Replace(fsys, "/jwks", []byte(malformed)))
		l, log := open(t, fsys, "SASL_PLAINTEXT", tokenSettings("file:/jwks"))
		check(t, vfs.Replace(fsys, "/jwks", []byte(`{}`)))
		time.Sleep(time.Hour + time.Second)
		if _, err := bear(l.NewLogin(), s.token(nil)); err != nil || log.Count("not a JSON Web Key Set") != 1 {
			t.Errorf("got %v, and the log has:\n%s", err, log)
		}
	})
}

func TestALoginEndsWithTheKeyThatSignedItsToken(t *testing.T) {
	one, two := newSigner("one"), newSigner("two")
	for name, c := range map[string]struct {
		set      []byte
		oneStays bool
		twoStays bool
	}{
		"the same keys":          {keySet(two, one), true, true},
		"an answer that is none": {[]byte(`{"error":"busy"}`), true, true},
		"one withdrawn":          {keySet(one), true, false},
		"its id reused":          {keySet(one, newSigner("two")), true, false},
		"no usable key":          {keySet(), false, false},
		"no key":                 {[]byte(`{"keys":[]}`), false, false},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.Bubble(t, func(t *testing.T) {
				fsys := vfs.NewMem(1).Mount()
				check(t, vfs.Replace(fsys, "/jwks", keySet(one, two)))
				l, _ := open(t, fsys, "SASL_PLAINTEXT", tokenSettings("file:/jwks"))
				lasting := jwt.MapClaims{"exp": time.Now().Add(24 * time.Hour).Unix()}
				nameless := two.unsigned(jwt.SigningMethodEdDSA, lasting)
				delete(nameless.Header, "kid")
				tokens := []string{one.token(lasting), two.token(lasting), must(nameless.SignedString(two.key))}
				var logins []*Login
				for i, token := range tokens {
					logins = append(logins, l.NewLogin())
					must(bear(logins[i], token))
					check(t, logins[i].CheckSigner())
				}
				check(t, vfs.Replace(fsys, "/jwks", c.set))
				time.Sleep(time.Hour + time.Second)
				for i, stays := range []bool{c.oneStays, c.twoStays, c.twoStays} {
					_, anew := bear(l.NewLogin(), tokens[i])
					if old := logins[i].CheckSigner(); (old == nil) != stays || (anew == nil) != stays {
						t.Errorf("token %d: its login has %v, and a new one gets %v", i, old, anew)
					}
				}
			})
		})
	}
}

func TestANodeStartsOnAnEmptySetAndARenewedLoginRestsOnItsNewKey(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		fsys, one, two := vfs.NewMem(1).Mount(), newSigner("one"), newSigner("two")
		check(t, vfs.Replace(fsys, "/jwks", []byte(`{"keys":[]}`)))
		l, log := open(t, fsys, "SASL_PLAINTEXT", tokenSettings("file:/jwks"))
		if log.Count("every token is refused") != 1 {
			t.Errorf("the log has:\n%s", log)
		}
		check(t, vfs.Replace(fsys, "/jwks", keySet(one, two)))
		login := l.NewLogin()
		must(bear(login, one.token(nil)))
		must(bear(login, two.token(nil)))
		publish(t, fsys, two)
		time.Sleep(time.Hour + time.Second)
		check(t, login.CheckSigner())
	})
}
