package auth

import (
	"bytes"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	keystore "github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"

	"github.com/ottla-dev/ottla/config"
)

// storeContents is what was read from a keystore or a truststore.
type storeContents struct {
	key          crypto.PrivateKey
	certificates []*x509.Certificate
	crls         [][]byte // certificate revocation lists, in DER
}

// parseStore reads a JKS, PKCS12 or PEM store. It detects the format from the content, as Java does for
// the first two. With a nil keyPassword it reads a truststore: it returns no key, and only the
// certificates that Java would trust.
func parseStore(data []byte, password config.Secret, keyPassword *config.Secret) (c storeContents, err error) {
	defer func() {
		if recover() != nil { // a half-written file can make the libraries panic
			err = errors.New("the file is damaged")
		}
	}()
	switch {
	case bytes.HasPrefix(data, []byte("\xfe\xed\xfe\xed")):
		return parseJKS(data, password, keyPassword)
	case bytes.Contains(data, []byte("-----BEGIN ")):
		return parsePEM(data, keyPassword)
	case bytes.HasPrefix(data, []byte{0x30}) && keyPassword == nil:
		return trustedInPKCS12(data, password)
	case bytes.HasPrefix(data, []byte{0x30}):
		return parsePKCS12(data, password)
	}
	return storeContents{}, errors.New("it is not PEM, PKCS12 or JKS")
}

// pemArmor matches the BEGIN and END lines, which need their line breaks back if they came from a
// properties file.
var pemArmor = regexp.MustCompile(`\s*(-----(?:BEGIN|END) [A-Z0-9 ]+-----)\s*`)

func parsePEM(data []byte, keyPassword *config.Secret) (c storeContents, err error) {
	data = pemArmor.ReplaceAll(data, []byte("\n$1\n"))
	for blocks := bytes.Count(data, []byte("-----BEGIN ")); blocks > 0 && err == nil; blocks-- {
		var block *pem.Block
		block, data = pem.Decode(data)
		switch {
		case block == nil:
			err = errors.New("a PEM block is cut short or damaged")
		case block.Type == "CERTIFICATE":
			err = c.addCertificate(block.Bytes)
		case block.Type == "X509 CRL":
			c.crls = append(c.crls, block.Bytes)
		case strings.HasSuffix(block.Type, "PRIVATE KEY") && keyPassword != nil:
			c.key, err = parseKey(block, *keyPassword)
		}
	}
	return c, err
}

func parseKey(block *pem.Block, password config.Secret) (crypto.PrivateKey, error) {
	switch {
	case block.Headers["DEK-Info"] != "":
		return nil, errors.New("the key has OpenSSL's old encryption: convert it with openssl pkcs8 -topk8")
	case block.Type == "RSA PRIVATE KEY":
		return x509.ParsePKCS1PrivateKey(block.Bytes)
	case block.Type == "EC PRIVATE KEY":
		return x509.ParseECPrivateKey(block.Bytes)
	case block.Type != "ENCRYPTED PRIVATE KEY":
		return x509.ParsePKCS8PrivateKey(block.Bytes)
	case password == "":
		return nil, errors.New("the key is encrypted: set ssl.key.password")
	}
	key, err := pkcs8.ParsePKCS8PrivateKey(block.Bytes, []byte(password))
	if err != nil {
		return nil, fmt.Errorf("cannot decrypt the key (%w): check ssl.key.password, "+
			"or encrypt it anew with openssl pkcs8 -topk8 -v2 aes256", err)
	}
	return key, nil
}

func (c *storeContents) addCertificate(der []byte) error {
	certificate, err := x509.ParseCertificate(der)
	if err == nil {
		c.certificates = append(c.certificates, certificate)
	}
	return err
}

func parseJKS(data []byte, password config.Secret, keyPassword *config.Secret) (c storeContents, err error) {
	store := keystore.New(keystore.WithOrderedAliases())
	if err := store.Load(bytes.NewReader(data), []byte(password)); err != nil {
		return c, fmt.Errorf("%w; check its password", err)
	}
	for _, alias := range store.Aliases() {
		switch {
		case keyPassword == nil && store.IsTrustedCertificateEntry(alias):
			entry, _ := store.GetTrustedCertificateEntry(alias) // it is one
			err = errors.Join(err, c.addCertificate(entry.Certificate.Content))
		case keyPassword == nil:
			if chain, _ := store.GetPrivateKeyEntryCertificateChain(alias); len(chain) > 0 {
				err = errors.Join(err, c.addCertificate(chain[0].Content))
			}
		case store.IsPrivateKeyEntry(alias):
			err = errors.Join(err, c.addJKSKey(store, alias, *keyPassword))
		}
	}
	return c, err
}

func (c *storeContents) addJKSKey(store keystore.KeyStore, alias string, password config.Secret) error {
	if c.key != nil {
		return errors.New("it holds several keys: keep one")
	}
	entry, err := store.GetPrivateKeyEntry(alias, []byte(password))
	if err != nil {
		return fmt.Errorf("%w; check ssl.key.password", err)
	}
	c.key, err = x509.ParsePKCS8PrivateKey(entry.PrivateKey)
	for _, certificate := range entry.CertificateChain {
		err = errors.Join(err, c.addCertificate(certificate.Content))
	}
	return err
}

// chain returns the key with its certificate and that certificate's issuers, in whatever order the store
// has them.
func (c storeContents) chain() (*tls.Certificate, error) {
	signer, ok := c.key.(crypto.Signer)
	if !ok {
		return nil, errors.New("it holds no RSA, ECDSA or Ed25519 key; a key in a PEM file of its own goes in ottla.ssl.key.location")
	}
	public := signer.Public().(interface{ Equal(crypto.PublicKey) bool })
	next := slices.IndexFunc(c.certificates, func(x *x509.Certificate) bool { return public.Equal(x.PublicKey) })
	if next < 0 {
		return nil, errors.New("it holds no certificate for the key")
	}
	chain := &tls.Certificate{PrivateKey: c.key, Leaf: c.certificates[next]}
	for rest := slices.Clone(c.certificates); next >= 0; {
		last := rest[next]
		chain.Certificate = append(chain.Certificate, last.Raw)
		rest = slices.DeleteFunc(rest, last.Equal)
		next = slices.IndexFunc(rest, func(x *x509.Certificate) bool { return bytes.Equal(x.RawSubject, last.RawIssuer) })
	}
	return chain, nil
}

func (c storeContents) pool() (*x509.CertPool, error) {
	if len(c.certificates) == 0 {
		return nil, errors.New("it holds no certificates")
	}
	pool := x509.NewCertPool()
	for _, certificate := range c.certificates {
		pool.AddCert(certificate)
	}
	return pool, nil
}
