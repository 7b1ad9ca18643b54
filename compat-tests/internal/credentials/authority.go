// Package credentials makes certificates and tokens for tests, and the settings of the listeners
// that check them.
package credentials

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
)

// A Certificate is one for 127.0.0.1 that serves both ends of a connection, or else an authority.
type Certificate struct {
	*x509.Certificate
	key *ecdsa.PrivateKey
	// The PEM files of the certificate, of its key, and of both.
	File, KeyFile, Keystore string
}

// NewAuthority returns a self-signed certificate that can issue others.
func NewAuthority(t testing.TB, name string) *Certificate {
	return issue(t, nil, &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	})
}

// Issue signs a certificate for CN=name,O=Example. With a negative lifetime it has expired.
func (c *Certificate) Issue(t testing.TB, name string, lifetime time.Duration) *Certificate {
	return issue(t, c, &x509.Certificate{
		Subject:     pkix.Name{CommonName: name, Organization: []string{"Example"}},
		NotAfter:    time.Now().Add(lifetime),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, KeyUsage: x509.KeyUsageDigitalSignature,
	})
}

func issue(t testing.TB, issuer *Certificate, template *x509.Certificate) *Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	drive.Must(t, err)
	template.NotBefore = time.Now().Add(-24 * time.Hour)
	if issuer == nil {
		issuer = &Certificate{Certificate: template, key: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Certificate, key.Public(), issuer.key)
	drive.Must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	drive.Must(t, err)
	dir := t.TempDir()
	c := &Certificate{
		key: key, File: filepath.Join(dir, "tls.crt"), KeyFile: filepath.Join(dir, "tls.key"),
		Keystore: filepath.Join(dir, "keystore.pem"),
	}
	c.Certificate, err = x509.ParseCertificate(der)
	drive.Must(t, err)
	drive.Must(t, os.WriteFile(c.File, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	drive.Must(t, os.WriteFile(c.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	Join(t, c.Keystore, c.KeyFile, c.File)
	return c
}

// Revoke returns the PEM file of a list in which this authority revokes a certificate.
func (c *Certificate) Revoke(t testing.TB, revoked *Certificate) string {
	der, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number: big.NewInt(1), ThisUpdate: time.Now(), NextUpdate: time.Now().Add(time.Hour),
		RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: revoked.SerialNumber, RevocationTime: time.Now()}},
	}, c.Certificate, c.key)
	drive.Must(t, err)
	path := filepath.Join(t.TempDir(), "crl.pem")
	drive.Must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: der}), 0o600))
	return path
}

// Join overwrites a file with the contents of others.
func Join(t testing.TB, path string, parts ...string) {
	var joined []byte
	for _, part := range parts {
		data, err := os.ReadFile(part)
		drive.Must(t, err)
		joined = append(joined, data...)
	}
	drive.Must(t, os.WriteFile(path, joined, 0o600))
}

// ClientTLS trusts the authorities, and presents own unless that is nil.
func ClientTLS(own *Certificate, authorities ...*Certificate) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	for _, authority := range authorities {
		config.RootCAs.AddCert(authority.Certificate)
	}
	if own != nil {
		// Even to a broker that names other authorities, which Go would otherwise not do.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &tls.Certificate{Certificate: [][]byte{own.Raw}, PrivateKey: own.key}, nil
		}
	}
	return config
}
