package auth

import (
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
)

func passwords(own string) settings {
	const options = ` required user_alice="alice-secret" user_node="node-secret" username=node password=`
	return settings{
		"sasl.enabled.mechanisms":                             "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		"listener.name.sasl_plaintext.plain.sasl.jaas.config": modules + "plain.PlainLoginModule" + options + own + ";",
		"sasl.jaas.config":                                    modules + "scram.ScramLoginModule" + options + own + ";",
	}
}

// prove runs l's own login. exchange takes each token to the other node, and returns its answer.
func prove(l *Listener, exchange func(token []byte) ([]byte, error)) error {
	session, token, err := l.OwnLogin().Authenticate(context.Background(), "")
	for done := false; err == nil && !done; {
		var answer []byte
		answer, err = exchange(token)
		if err == nil {
			done, token, err = session.Challenge(answer)
		}
	}
	return err
}

func TestANodeLogsInToAnotherOnlyWithItsPassword(t *testing.T) {
	server, _ := open(t, vfs.OS(), "SASL_PLAINTEXT", passwords("node-secret"))
	for _, mechanism := range []string{config.Plain, config.ScramSHA256, config.ScramSHA512} {
		for password, want := range map[string]string{"node-secret": "User:node", "wrong-secret": ""} {
			client, _ := open(t, vfs.OS(), "SASL_PLAINTEXT", passwords(password), settings{"sasl.mechanism.inter.broker.protocol": mechanism})
			login := server.NewLogin()
			check(t, login.Begin(client.OwnLogin().Name(), metadata.Empty()))
			if err := prove(client, login.Step); want == "" {
				wantError(t, mechanism, err, mechanism+` authentication failed: wrong password for "node"`)
			} else {
				check(t, err)
			}
			if login.Principal() != want || (login.Check(time.Now()) == nil) != (want != "") {
				t.Errorf("%s with %s made it %q", mechanism, password, login.Principal())
			}
		}
	}
}

func TestANodeDistrustsAServerThatCannotProveItKnowsThePassword(t *testing.T) {
	l, _ := open(t, vfs.OS(), "SASL_PLAINTEXT", passwords("node-secret"), settings{"sasl.mechanism.inter.broker.protocol": config.ScramSHA256})
	login := l.NewLogin()
	check(t, login.Begin(config.ScramSHA256, metadata.Empty()))
	err := prove(l, func(token []byte) ([]byte, error) {
		if strings.HasPrefix(string(token), "c=") {
			return []byte("v=AAAA"), nil
		}
		return login.Step(token)
	})
	wantError(t, "an impostor", err, "SCRAM")
}

func TestTheFinalSCRAMMessageMustEndInOurNonce(t *testing.T) {
	l, _ := open(t, vfs.OS(), "SASL_PLAINTEXT", passwords("node-secret"))
	const mechanism = metadata.SCRAMSHA256
	for name, c := range map[string]struct {
		nonce    func(agreed string) string
		accepted bool
	}{
		"as agreed":             {func(agreed string) string { return agreed }, true},
		"as old librdkafka has": {func(agreed string) string { return "mine" + agreed }, true},
		"the client's alone":    {func(string) string { return "mine" }, false},
		"with more after it":    {func(agreed string) string { return agreed + "x" }, false},
	} {
		login := l.NewLogin()
		check(t, login.Begin(config.ScramSHA256, metadata.Empty()))
		challenge := string(must(login.Step([]byte("n,,n=alice,r=mine"))))
		fields := strings.Split(challenge, ",")
		salted := must(pbkdf2.Key(sha256.New, "alice-secret", must(base64.StdEncoding.DecodeString(fields[1][2:])), 4096, sha256.Size))
		final, key := "c=biws,r="+c.nonce(fields[0][2:]), mechanism.HMAC(salted, "Client Key")
		subtle.XORBytes(key, key, mechanism.HMAC(mechanism.Sum(key), "n=alice,r=mine,"+challenge+","+final))
		if _, err := login.Step(base64.StdEncoding.AppendEncode([]byte(final+",p="), key)); (err == nil) != c.accepted {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestALoginLastsItsSessionAndARefusalIsHeldBack(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		l, _ := open(t, vfs.OS(), "SASL_PLAINTEXT", passwords("node-secret"),
			settings{"connections.max.reauth.ms": "60000", "connection.failed.authentication.delay.ms": "250"})
		login := l.NewLogin()
		for range 2 {
			must(present(login, config.Plain, "\x00alice\x00alice-secret"))
			if err := login.Check(time.Now().Add(time.Minute)); err != nil || login.Lifetime() != time.Minute {
				t.Fatalf("the login lasts %v: %v", login.Lifetime(), err)
			}
			time.Sleep(time.Minute + 1)
			if !errors.Is(login.Check(time.Now()), errExpired) {
				t.Fatal("the login has not expired")
			}
		}
		start := time.Now()
		_, err := present(login, config.Plain, "\x00node\x00node-secret")
		wantError(t, "another user", err, "tried to go on as")
		if time.Since(start) != 250*time.Millisecond || login.Check(time.Now()) == nil {
			t.Fatalf("the refusal took %v, and left the connection with %v", time.Since(start), login.Check(time.Now()))
		}
	})
}

// FuzzLogin has no valid password or signature, so no login may succeed.
func FuzzLogin(f *testing.F) {
	fsys := vfs.NewMem(1).Mount()
	publish(f, fsys, newSigner("one"))
	l, _ := open(f, fsys, "SASL_PLAINTEXT", passwords("node-secret"), tokenSettings("file:/jwks"),
		settings{"sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER"})
	f.Add(uint8(0), "a\x00alice\x00guess", "")
	f.Add(uint8(1), "n,a=alice,n=alice,r=abc,x=y", "c=biws,r=abc,p=AAAA")
	f.Add(uint8(3), "n,a=alice,\x01x=y\x01auth=Bearer "+newSigner("one").token(nil)+"\x01\x01", "\x01")
	f.Fuzz(func(t *testing.T, mechanism uint8, first, second string) {
		login := l.NewLogin()
		principal, err := present(login, login.Mechanisms()[mechanism%4], first, second)
		if _, refused := errors.AsType[*Refusal](err); !refused && !strings.HasSuffix(first, "-secret") {
			t.Fatalf("got %q, %v", principal, err)
		}
	})
}
