package auth

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
)

// selfSigned returns a key and a certificate for the host name, as PEM.
func selfSigned(name string, lifetime time.Duration) []byte {
	return selfSignedFrom(name, time.Time{}, lifetime)
}

func selfSignedFrom(name string, from time.Time, lifetime time.Duration) []byte {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: []string{name},
		NotBefore: from, NotAfter: time.Now().Add(lifetime)}
	return append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(private))}),
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, public, private))})...)
}

// handshake connects one listener to another, and returns the name on the server's certificate.
func handshake(t *testing.T, client, server *Listener, address string) (string, error) {
	ours, theirs := net.Pipe()
	defer ours.Close()
	defer theirs.Close()
	check(t, ours.SetDeadline(time.Now().Add(time.Millisecond))) // a pipe cannot take an alert while both write
	go func() { _ = tls.Server(theirs, server.ServerTLS()).Handshake() }()
	conn, err := client.Encrypt(t.Context(), ours, address)
	if err != nil {
		return "", err
	}
	return conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.CommonName, nil
}

func TestRenewedFilesAreUsedAndBadOnesAreNot(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		fsys, first, second := vfs.NewMem(1).Mount(), selfSigned("first", time.Hour), selfSigned("second", time.Hour)
		check(t, vfs.Replace(fsys, "/node.pem", first))
		l, log := open(t, fsys, "SSL", settings{"ssl.keystore.location": "/node.pem", "ssl.truststore.certificates": string(first) + string(second)})
		for _, step := range []struct {
			content []byte
			serves  string
		}{
			{selfSigned("half", time.Hour)[:200], "first"},
			{selfSigned("expired", -time.Hour), "first"},
			{second, "second"},
			{nil, "second"},
			{first, "first"},
		} {
			check(t, vfs.Replace(fsys, "/node.pem", step.content))
			time.Sleep(5 * renewalInterval)
			if name, err := handshake(t, l, l, step.serves+":1"); name != step.serves {
				t.Fatalf("got %q, %v, want %q", name, err, step.serves)
			}
		}
		if log.Count("keeping the old") != 3 || log.Count("renewed") != 2 {
			t.Errorf("the log has:\n%s", log)
		}
	})
}

func TestAnotherNodeMustHaveATrustedCertificateForItsName(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		own, stranger := string(selfSigned("node", time.Hour)), string(selfSigned("node", time.Hour))
		with := func(keystore string, more settings) *Listener {
			l, _ := open(t, vfs.OS(), "SSL", settings{"ssl.keystore.key": keystore, "ssl.truststore.certificates": own}, more)
			return l
		}
		strict, lax := with(own, nil), with(own, settings{"ssl.endpoint.identification.algorithm": ""})
		for name, c := range map[string]struct {
			client, server *Listener
			address        string
			accepted       bool
		}{
			"as it should be":            {strict, strict, "node:1", true},
			"another name":               {strict, strict, "other:1", false},
			"another name, unchecked":    {lax, strict, "other:1", true},
			"a stranger":                 {strict, with(stranger, nil), "node:1", false},
			"a stranger, name unchecked": {lax, with(stranger, nil), "node:1", false},
			"no common version": {
				with(own, settings{"ssl.enabled.protocols": "TLSv1.2"}), with(own, settings{"ssl.enabled.protocols": "TLSv1.3"}), "node:1", false,
			},
		} {
			if _, err := handshake(t, c.client, c.server, c.address); (err == nil) != c.accepted {
				t.Errorf("%s: %v", name, err)
			}
		}
	})
}

func TestARenewedCertificateWaitsUntilItIsValid(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		fsys := vfs.NewMem(1).Mount()
		first, early := selfSigned("first", time.Hour), selfSignedFrom("early", time.Now().Add(8*renewalInterval), time.Hour)
		check(t, vfs.Replace(fsys, "/node.pem", first))
		l, _ := open(t, fsys, "SSL", settings{"ssl.keystore.location": "/node.pem", "ssl.truststore.certificates": string(first) + string(early)})
		check(t, vfs.Replace(fsys, "/node.pem", early))
		for _, want := range []string{"first", "early"} {
			time.Sleep(5 * renewalInterval)
			if name, err := handshake(t, l, l, want+":1"); name != want {
				t.Fatalf("got %q, %v, want %q", name, err, want)
			}
		}
	})
}

func TestABadStoreDoesNotHoldUpTheOther(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		kept, dropped := newAuthority("kept"), newAuthority("dropped")
		n := startTrusting(t, kept, kept.pem(), dropped.pem())
		client := dropped.issue("app", 1)
		connected := n.NewClientCertificate(client.chain)
		for i, bad := range [][]byte{[]byte("half"), selfSigned("expired", -time.Hour)} {
			n.trustOnly(kept.pem(), dropped.pem())
			check(t, connected.Check(time.Now()))
			check(t, vfs.Replace(n.FS, "/node.pem", bad))
			n.trustOnly(kept.pem())
			wantError(t, "with a bad keystore", connected.Check(time.Now()), "no longer trusted")
			if n.log.Count("keeping the old TLS certificates") != i+1 {
				t.Errorf("the log has:\n%s", n.log)
			}
		}

		check(t, vfs.Replace(n.FS, "/node.pem", kept.issue("renewed", 2).keystore()))
		n.trustOnly([]byte("half"))
		if name, err := handshake(t, n.Listener, n.Listener, "renewed:1"); name != "renewed" || n.log.Count("keeping the old truststore") != 1 {
			t.Errorf("with a bad truststore it serves %q, %v, and the log has:\n%s", name, err, n.log)
		}
	})
}
