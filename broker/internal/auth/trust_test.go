package auth

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"io"
	"math/big"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
)

// A holder has a key and a certificate that can issue others.
type holder struct {
	key   ed25519.PrivateKey
	chain []*x509.Certificate // its own first, up to the root
}

func newAuthority(name string) holder { return holder{}.issue(name, 1000) }

func (h holder) issue(name string, serial int64) holder {
	public, key, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, SerialNumber: big.NewInt(serial),
		NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	issuer, signer := template, key
	if h.key != nil {
		issuer, signer = h.chain[0], h.key
	}
	own := must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, issuer, public, signer))))
	return holder{key, append([]*x509.Certificate{own}, h.chain...)}
}

func armor(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

func (h holder) pem() []byte { return armor("CERTIFICATE", h.chain[0].Raw) }

func (h holder) keystore() []byte {
	return append(armor("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(h.key))), h.pem()...)
}

// list is long past its next update.
func (h holder) list(entry x509.RevocationListEntry) []byte {
	entry.RevocationTime = time.Now()
	return must(x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number: big.NewInt(1), ThisUpdate: time.Now().Add(-48 * time.Hour), NextUpdate: time.Now().Add(-24 * time.Hour),
		RevokedCertificateEntries: []x509.RevocationListEntry{entry},
	}, h.chain[0], h.key))
}

func (h holder) revoke(serial int64) []byte {
	return armor("X509 CRL", h.list(x509.RevocationListEntry{SerialNumber: big.NewInt(serial)}))
}

// A trusting listener demands certificates.
type trusting struct {
	*Listener
	t   *testing.T
	log *testkit.LogBuffer
}

func startTrusting(t *testing.T, own holder, blocks ...[]byte) trusting {
	fsys := vfs.NewMem(1).Mount()
	check(t, vfs.Replace(fsys, "/node.pem", own.keystore()))
	check(t, vfs.Replace(fsys, "/trust.pem", slices.Concat(blocks...)))
	l, log := open(t, fsys, "SSL",
		settings{"ssl.keystore.location": "/node.pem", "ssl.truststore.location": "/trust.pem", "ssl.client.auth": "required"})
	return trusting{l, t, log}
}

func (n trusting) trustOnly(blocks ...[]byte) {
	check(n.t, vfs.Replace(n.FS, "/trust.pem", slices.Concat(blocks...)))
	time.Sleep(3 * renewalInterval)
}

// admit does a handshake, and returns the server's error.
func (n trusting) admit(client holder) error {
	ours, theirs := net.Pipe()
	defer ours.Close()
	presented := &tls.Certificate{PrivateKey: client.key}
	for _, c := range client.chain {
		presented.Certificate = append(presented.Certificate, c.Raw)
	}
	go func() {
		_, _ = io.Copy(io.Discard, tls.Client(theirs, &tls.Config{
			InsecureSkipVerify:   true,
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return presented, nil },
		}))
	}()
	check(n.t, ours.SetDeadline(time.Now().Add(time.Millisecond))) // a pipe cannot take an alert while both write
	return tls.Server(ours, n.ServerTLS()).Handshake()
}

func TestARevokedCertificateIsRefusedAndLosesItsConnections(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		root, namesake := newAuthority("root"), newAuthority("root")
		middle := root.issue("middle", 1)
		direct, below := root.issue("app", 2), middle.issue("app", 2)
		alone := holder{below.key, below.chain[:1]}
		lifted := armor("X509 CRL", root.list(x509.RevocationListEntry{SerialNumber: big.NewInt(2), ReasonCode: removeFromCRL}))
		for name, c := range map[string]struct {
			client  holder
			trusted []byte
			list    []byte
			revoked bool
		}{
			"listed":                           {direct, root.pem(), root.revoke(2), true},
			"another serial":                   {direct, root.pem(), root.revoke(3), false},
			"a revocation that was lifted":     {direct, root.pem(), lifted, false},
			"its serial, of another issuer":    {below, root.pem(), root.revoke(2), false},
			"its serial, of a namesake":        {direct, slices.Concat(namesake.pem(), root.pem()), namesake.revoke(2), false},
			"of a namesake that was taken out": {direct, root.pem(), namesake.revoke(2), false},
			"by an issuer that it presents":    {below, root.pem(), middle.revoke(2), true},
			"its issuer":                       {below, root.pem(), root.revoke(1), true},
			"its issuer, which is trusted":     {alone, slices.Concat(root.pem(), middle.pem()), root.revoke(1), true},
			"trusted by itself":                {alone, below.pem(), middle.revoke(2), true},
		} {
			n := startTrusting(t, root, c.trusted)
			connected := n.NewClientCertificate(c.client.chain)
			check(t, n.admit(c.client))
			check(t, connected.Check(time.Now()))
			n.trustOnly(c.list, c.trusted)
			for _, err := range []error{n.admit(c.client), connected.Check(time.Now())} {
				if c.revoked {
					wantError(t, name, err, "has been revoked")
				} else if err != nil || n.log.Count("revocation_lists=1") != 1 {
					t.Errorf("%s: %v, and the log has:\n%s", name, err, n.log)
				}
			}
		}
	})
}

func TestANodeDoesNotConnectToARevokedOne(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		root := newAuthority("root")
		with := func(serial int64, hostCheck string) *Listener {
			l, _ := open(t, vfs.OS(), "SSL", settings{
				"ssl.keystore.key":                      string(root.issue("node", serial).keystore()),
				"ssl.truststore.certificates":           string(root.pem()) + string(root.revoke(2)),
				"ssl.endpoint.identification.algorithm": hostCheck,
			})
			return l
		}
		for _, hostCheck := range []string{"https", ""} {
			valid := with(1, hostCheck)
			must(handshake(t, valid, valid, "node:1"))
			_, err := handshake(t, valid, with(2, hostCheck), "node:1")
			wantError(t, "host check "+hostCheck, err, "serial number 2 has been revoked")
		}
	})
}

func TestABadListStopsAStartAndLaterLetsNobodyBackIn(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		root, dropped := newAuthority("root"), newAuthority("dropped")
		forged := root.list(x509.RevocationListEntry{SerialNumber: big.NewInt(3)})
		forged[len(forged)-1] ^= 1
		certificateIssuer := pkix.Extension{Id: asn1.ObjectIdentifier{2, 5, 29, 29}, Critical: true}
		for want, der := range map[string][]byte{
			`number 1 is not signed by its issuer "CN=root"`: forged,
			"number 1 cannot be read":                        forged[:40],
			"an indirect list": root.list(x509.RevocationListEntry{
				SerialNumber: big.NewInt(3), ExtraExtensions: []pkix.Extension{certificateIssuer},
			}),
		} {
			bad := slices.Concat(root.pem(), armor("X509 CRL", der))
			_, _, err := tryOpen(t, vfs.OS(), "SSL", settings{"ssl.keystore.key": string(root.keystore()), "ssl.truststore.certificates": string(bad)})
			wantError(t, "at the start", err, want)

			n := startTrusting(t, root, root.pem(), dropped.pem(), root.revoke(2))
			n.trustOnly(bad)
			wantError(t, want, n.admit(root.issue("app", 2)), "has been revoked")
			wantError(t, want, n.admit(dropped.issue("app", 1)), "unknown authority")
			check(t, n.admit(root.issue("app", 3)))
			if n.log.Count("keeping the old revocation list") != 1 {
				t.Errorf("the log has:\n%s", n.log)
			}
			n.trustOnly(root.pem())
			check(t, n.admit(root.issue("app", 2)))
		}
	})
}

func FuzzRevocationList(f *testing.F) {
	root := newAuthority("root")
	f.Add(root.list(x509.RevocationListEntry{SerialNumber: big.NewInt(2)}))
	paths := [][]*x509.Certificate{root.issue("app", 1).chain}
	f.Fuzz(func(t *testing.T, der []byte) {
		if list, err := parseRevocationList(der, root.chain); err == nil {
			_, err := (&trustSet{crls: []*revocationList{list}}).unrevoked(paths)
			check(t, err) // the authority has never listed it
		}
	})
}
