package config

import (
	"crypto/tls"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// mustLoad returns what the environment configures.
func mustLoad(t *testing.T) *Config {
	t.Helper()
	settings, warnings, err := Load(Sources{})
	if err != nil || len(warnings) > 0 {
		t.Fatal(warnings, err)
	}
	c, _, err := New(settings)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func wantLoadError(t *testing.T, input, want string) {
	t.Helper()
	_, _, err := Load(Sources{})
	wantDiscreetError(t, input, err, want)
}

// wantUsers compares the users of each of a listener's mechanisms, as NAME=password pairs.
func wantUsers(t *testing.T, c *Config, listener string, want map[string]string) {
	t.Helper()
	offered := c.Protection(listener).SASL.Mechanisms
	for _, m := range offered {
		if !maps.EqualFunc(m.Users, properties(want[m.Name]), func(a Secret, b string) bool { return string(a) == b }) {
			t.Errorf("%s on %s has the users %#v, want %s", m.Name, listener, m.Users, want[m.Name])
		}
	}
	if len(offered) != len(want) {
		t.Errorf("%s offers %d mechanisms, want %d", listener, len(offered), len(want))
	}
}

// saslNode is one of two nodes, with SASL everywhere and no users yet.
const saslNode = `KAFKA_NODE_ID=1 KAFKA_CONTROLLER_QUORUM_VOTERS=1@a:3,2@b:3 KAFKA_LISTENERS=IN://:1,OUT://:2,CONTROLLER://:3
	KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=IN:SASL_PLAINTEXT,OUT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT `

func TestApachesVariablesNameFilesAmongTheSecrets(t *testing.T) {
	setEnvironment(t, `KAFKA_LISTENERS=SSL://:1 KAFKA_SSL_KEYSTORE_FILENAME=k.jks KAFKA_SSL_TRUSTSTORE_FILENAME=/t.jks
		KAFKA_SSL_KEYSTORE_LOCATION=/etc/kafka/secrets/k.jks`)
	t.Setenv("KAFKA_SSL_KEYSTORE_CREDENTIALS", writeFile(t, "a", "\ufeffone\r\n"))
	t.Setenv("KAFKA_SSL_KEY_CREDENTIALS", writeFile(t, "b", `"two"`))
	t.Setenv("KAFKA_SSL_TRUSTSTORE_CREDENTIALS", writeFile(t, "c", "three\n"))
	got := mustLoad(t).Protection("SSL").TLS
	if got.Keystore != (Store{Path: "/etc/kafka/secrets/k.jks", Password: "one"}) || got.Key.Password != `"two"` ||
		got.Truststore != (Store{Path: "/t.jks", Password: "three"}) || got.ClientAuth != tls.NoClientCert {
		t.Errorf("got %#v", got)
	}
}

func TestBitnamisCertificatesAreFoundAndClientsNeedTheirOwn(t *testing.T) {
	mounted := t.TempDir()
	certs := func(file string) string { return filepath.Join(mounted, "certs", "kafka."+file) }
	if err := os.Mkdir(filepath.Dir(certs("")), 0o700); err != nil {
		t.Fatal(err)
	}
	for file := range strings.FieldsSeq("keystore.jks truststore.jks keystore.pem keystore.key truststore.pem") {
		if err := os.WriteFile(certs(file), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	load := func(environment string) *TLS {
		setEnvironment(t, "KAFKA_CFG_LISTENERS=SSL://:1 KAFKA_CERTIFICATE_PASSWORD=p "+environment)
		t.Setenv("KAFKA_MOUNTED_CONF_DIR", mounted)
		return mustLoad(t).Protection("SSL").TLS
	}
	if got := load(""); got.Keystore != (Store{Path: certs("keystore.jks"), Password: "p"}) ||
		got.Truststore != (Store{Path: certs("truststore.jks"), Password: "p"}) || got.ClientAuth != tls.RequireAndVerifyClientCert {
		t.Errorf("got %#v", got)
	}
	if got := load("KAFKA_TLS_TYPE=PEM KAFKA_TLS_CLIENT_AUTH=none"); got.Keystore != (Store{Path: certs("keystore.pem")}) ||
		got.Key != (Store{Path: certs("keystore.key"), Password: "p"}) || got.Truststore.Path != certs("truststore.pem") ||
		got.ClientAuth != tls.NoClientCert {
		t.Errorf("got %#v", got)
	}
	if got := load("KAFKA_TLS_SSL_CLIENT_AUTH=requested KAFKA_TLS_TRUSTSTORE_FILE=/t"); got.Truststore.Path != "/t" ||
		got.ClientAuth != tls.VerifyClientCertIfGiven {
		t.Errorf("got %#v", got)
	}
}

func TestBitnamisDefaultAsksForCertificatesOnlyWhereNobodyLogsIn(t *testing.T) {
	setEnvironment(t, `KAFKA_CFG_LISTENERS=SSL://:1,SASL_SSL://:2 KAFKA_CLIENT_PASSWORDS=p
		KAFKA_CFG_SSL_KEYSTORE_LOCATION=/k KAFKA_TLS_TRUSTSTORE_FILE=/t`)
	settings, _, err := Load(Sources{})
	if err != nil {
		t.Fatal(err)
	}
	c, warnings, err := New(settings)
	if err != nil || len(warnings) > 0 {
		t.Fatal(warnings, err)
	}
	if alone, withSASL := c.Protection("SSL").TLS.ClientAuth, c.Protection("SASL_SSL").TLS.ClientAuth; alone != tls.RequireAndVerifyClientCert ||
		withSASL != tls.NoClientCert {
		t.Errorf("SSL has %v, and SASL_SSL %v", alone, withSASL)
	}
}

func TestBitnamisUsersGetInOnlyWhereTheyBelong(t *testing.T) {
	setEnvironment(t, saslNode+`KAFKA_CLIENT_USERS=a;b KAFKA_INTER_BROKER_PASSWORD=i KAFKA_CONTROLLER_USER=c
		KAFKA_CONTROLLER_PASSWORD=q KAFKA_CFG_SASL_MECHANISM_CONTROLLER_PROTOCOL=PLAIN
		KAFKA_CFG_SASL_MECHANISM_INTER_BROKER_PROTOCOL=SCRAM-SHA-512`)
	t.Setenv("KAFKA_CLIENT_PASSWORDS_FILE", writeFile(t, "passwords", `x"\,y`+"\n"))
	c := mustLoad(t)
	const clients, all = `a=x"\ b=y`, `a=x"\ b=y user=i`
	wantUsers(t, c, "OUT", map[string]string{Plain: clients, ScramSHA256: clients, ScramSHA512: clients})
	wantUsers(t, c, "IN", map[string]string{Plain: all, ScramSHA256: all, ScramSHA512: all})
	wantUsers(t, c, "CONTROLLER", map[string]string{Plain: "c=q"})
	if in, quorum := c.Protection("IN").SASL.Own, c.Protection("CONTROLLER").SASL.Own; in != (Credential{ScramSHA512, "user", "i"}) ||
		quorum != (Credential{Plain, "c", "q"}) {
		t.Errorf("the node logs in as %#v and %#v", in, quorum)
	}
}

func TestAnImagesProtectionIsNeverDropped(t *testing.T) {
	const clientsOnly = "KAFKA_LISTENERS=PLAINTEXT://:1,SASL_PLAINTEXT://:2 KAFKA_CLIENT_PASSWORDS=hunter2 "
	for environment, want := range map[string]string{
		"KAFKA_CLIENT_USERS=a KAFKA_CLIENT_PASSWORDS=hunter2":                         "no listener for clients uses SASL",
		clientsOnly + "KAFKA_INTER_BROKER_PASSWORD=hunter2":                           "the listener PLAINTEXT does not use SASL",
		clientsOnly + "KAFKA_CONTROLLER_PASSWORD=hunter2":                             "the listener CONTROLLER does not use SASL",
		clientsOnly + "KAFKA_CLIENT_USERS=a,b":                                        "one password for each name",
		saslNode + "KAFKA_INTER_BROKER_USER=a":                                        "no default password",
		saslNode + "KAFKA_CLIENT_PASSWORDS=hunter2":                                   "needs a username and a password",
		saslNode + "KAFKA_CLIENT_PASSWORDS_FILE=hunter2":                              "must name a file",
		"KAFKA_CFG_LISTENERS=SASL_PLAINTEXT://:1":                                     "needs some of",
		"KAFKA_CFG_LISTENERS=SSL://:1 KAFKA_MOUNTED_CONF_DIR=.":                       "needs a key and a certificate",
		"KAFKA_TLS_TYPE=PEM":                                                          "no listener uses TLS",
		"KAFKA_TLS_TYPE=DER":                                                          "KAFKA_TLS_TYPE",
		"KAFKA_TLS_CLIENT_AUTH=required":                                              "KAFKA_TLS_CLIENT_AUTH: ssl.client.auth is a security setting",
		"KAFKA_CERTIFICATE_PASSWORD=hunter2":                                          "KAFKA_CERTIFICATE_PASSWORD: ",
		"KAFKA_SSL_KEYSTORE_FILENAME=k.jks":                                           "KAFKA_SSL_KEYSTORE_FILENAME: ",
		"KAFKA_BROKER_PASSWORD=hunter2":                                               "is a security setting",
		"ALLOW_PLAINTEXT_LISTENER=no":                                                 "forbids the listener PLAINTEXT",
		"KAFKA_OPTS=-Djava.security.auth.login.config":                                "must name the JAAS file",
		saslNode + "KAFKA_CLIENT_PASSWORDS=hunter2 KAFKA_INTER_BROKER_PASSWORD=other": "a second password",
	} {
		setEnvironment(t, environment)
		wantLoadError(t, environment, want)
	}
}
