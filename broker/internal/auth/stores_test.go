package auth

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/vfs"
)

func stored(name string) string { return string(must(os.ReadFile(filepath.Join("testdata", name)))) }

func store(kind, name string) settings {
	return settings{"ssl." + kind + ".location": "testdata/" + name, "ssl." + kind + ".password": "store-secret"}
}

func TestEveryKindOfStoreGivesAChainThatItsTruststoreAccepts(t *testing.T) {
	joined := strings.NewReplacer("\n", " ") // as a properties file leaves it
	keyFile := func(name string) settings {
		return settings{"ottla.ssl.key.location": "testdata/" + name, "ssl.key.password": "key-secret"}
	}
	for name, given := range map[string][]settings{
		"JKS":              {store("keystore", "keytool.jks"), {"ssl.key.password": "key-secret"}, store("truststore", "trust.jks")},
		"keytool's PKCS12": {store("keystore", "keytool.pkcs12"), store("truststore", "trust.pkcs12")},
		"OpenSSL's PKCS12": {store("keystore", "openssl.p12"), store("truststore", "root.pem")},
		"one JKS for both": {store("keystore", "keytool.jks"), {"ssl.key.password": "key-secret"}, store("truststore", "keytool.jks")},
		"PEM, encrypted":   {store("keystore", "chain.pem"), keyFile("encrypted.key"), store("truststore", "root.pem")},
		"PEM, PKCS1":       {store("keystore", "chain.pem"), keyFile("pkcs1.key"), store("truststore", "keytool.pkcs12")},
		"PEM in the settings": {{
			"ssl.keystore.key": joined.Replace(stored("node.key")), "ssl.keystore.certificate.chain": stored("chain.pem"),
			"ssl.truststore.certificates": joined.Replace(stored("root.pem")),
		}},
	} {
		t.Run(name, func(t *testing.T) {
			l, _ := open(t, vfs.OS(), "SSL", given...)
			own, intermediates := l.keyring.certificate.Load(), x509.NewCertPool()
			intermediates.AddCert(must(x509.ParseCertificate(own.Certificate[1])))
			_, err := own.Leaf.Verify(x509.VerifyOptions{DNSName: "localhost", Roots: l.keyring.trust.Load().authorities, Intermediates: intermediates})
			check(t, err)
		})
	}
}

// The names are those that getAcceptedIssuers returns in Java 17, for a trust manager made from the file.
func TestATruststoreTrustsWhatJavaWould(t *testing.T) {
	const node = " node=1;#"
	for file, want := range map[string][]string{
		"trust.pkcs12": {"root"}, "trust.jks": {"root"},
		"keytool.pkcs12": {node, "root"}, "keytool.jks": {node, "root"}, "issuer-trusted.pkcs12": {node, "middle"},
		"openssl.p12": {node}, "unencrypted.p12": {node}, "legacy.p12": {node},
	} {
		trusted, err := parseStore([]byte(stored(file)), "store-secret", nil)
		var got []string
		for _, certificate := range trusted.certificates {
			got = append(got, certificate.Subject.CommonName)
		}
		slices.Sort(got)
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: %q, %v, want %q", file, got, err, want)
		}
	}
}

func TestAStoreThatCannotBeUsedIsExplained(t *testing.T) {
	good := store("keystore", "openssl.p12")
	for want, given := range map[string][]settings{
		"keystore testdata/absent":      {store("keystore", "absent")},
		"not PEM, PKCS12 or JKS":        {store("keystore", "generate")},
		"check its password, and":       {good, {"ssl.keystore.password": "wrong-secret"}},
		"; check its password":          {store("keystore", "keytool.jks"), {"ssl.keystore.password": "wrong-secret"}},
		"check ssl.key.password":        {store("keystore", "keytool.jks")},
		"cannot decrypt the key":        {store("keystore", "encrypted.key")},
		"set ssl.key.password":          {{"ssl.keystore.key": stored("encrypted.key")}},
		"ottla.ssl.key.location":        {store("keystore", "chain.pem")},
		"no certificate for the key":    {{"ssl.keystore.key": stored("node.key"), "ssl.keystore.certificate.chain": stored("root.pem")}},
		"cut short":                     {{"ssl.keystore.key": stored("node.key"), "ssl.keystore.certificate.chain": stored("chain.pem")[:900]}},
		"keytool -importkeystore":       {good, store("truststore", "legacy-trusted.p12")},
		"node.key: it holds no certifi": {good, store("truststore", "node.key")},
	} {
		_, _, err := tryOpen(t, vfs.OS(), "SSL", given...)
		wantError(t, want, err, want)
	}
}

func TestASubjectIsWrittenAsJavaWritesIt(t *testing.T) {
	// What X500Principal.getName returns for this certificate.
	const want = `User:1.2.840.113549.1.9.1=#160b6140622e6578616d706c65,CN=\ node\=1\;\#,OU=a+UID=b,O=Example\, Inc.,DC=org`
	l, _ := open(t, vfs.OS(), "SSL", store("keystore", "openssl.p12"))
	leaf := l.keyring.certificate.Load().Leaf
	if got, err := l.PrincipalOf(leaf); got != want {
		t.Errorf("got %s, %v", got, err)
	}
	strict, _ := open(t, vfs.OS(), "SSL", store("keystore", "openssl.p12"), settings{"ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/"})
	_, err := strict.PrincipalOf(leaf)
	wantError(t, "no rule matches", err, "ssl.principal.mapping.rules")
}

func FuzzPEM(f *testing.F) {
	f.Add([]byte(stored("node.key") + stored("chain.pem")))
	f.Fuzz(func(_ *testing.T, data []byte) {
		if c, err := parsePEM(data, new(config.Secret)); err == nil {
			_, _ = c.chain()
		}
	})
}

func FuzzPKCS12TrustAttributes(f *testing.F) {
	f.Add([]byte(stored("issuer-trusted.pkcs12")))
	f.Add([]byte(stored("unencrypted.p12")))
	f.Fuzz(func(t *testing.T, data []byte) {
		if marked, err := javaTrustedCertificates(data, "store-secret"); err != nil && marked != nil {
			t.Errorf("%d certificates came with %v", len(marked), err)
		}
	})
}

func FuzzSubject(f *testing.F) {
	f.Add(must(parsePEM([]byte(stored("chain.pem")), nil)).certificates[1].RawSubject)
	f.Fuzz(func(t *testing.T, der []byte) {
		if name, _ := subjectName(der); strings.Contains(name, "\x00") {
			t.Errorf("the name is %q", name)
		}
	})
}
