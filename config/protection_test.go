package config

import (
	"crypto/tls"
	"fmt"
	"maps"
	"strings"
	"testing"
)

const (
	plainModule = "org.apache.kafka.common.security.plain.PlainLoginModule required "
	scramModule = "org.apache.kafka.common.security.scram.ScramLoginModule required "
)

// secured is a node with three protected listeners, and the changes on top. "-" removes a setting.
func secured(changes map[string]string) (*Config, []string, error) {
	all := properties(`listeners=IN://:1,OUT://:2,CONTROLLER://:3 inter.broker.listener.name=IN node.id=1
		controller.quorum.voters=1@a:3,2@b:3 listener.security.protocol.map=IN:SASL_PLAINTEXT,OUT:SASL_SSL,CONTROLLER:SSL
		ssl.keystore.location=all.pem listener.name.out.ssl.keystore.location=out.p12 listener.name.out.ssl.keystore.password=hunter2
		ssl.truststore.location=ca.pem ssl.client.auth=required sasl.enabled.mechanisms=SCRAM-SHA-512
		listener.name.out.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512 listener.name.out.plain.connections.max.reauth.ms=5`)
	all["sasl.jaas.config"] = scramModule + `username="node" password="hunter2" user_admin='a "b" \' ;=';`
	all["listener.name.out.plain.sasl.jaas.config"] = plainModule + "\n\tuser_alice = hunter2\n;"
	maps.Copy(all, changes)
	maps.DeleteFunc(all, func(_, text string) bool { return text == "-" })
	return New(all)
}

func TestEachListenerTakesTheMostSpecificSecuritySettings(t *testing.T) {
	c, warnings, err := secured(nil)
	if err != nil {
		t.Fatal(err)
	}
	in, out, quorum := c.Protection("IN"), c.Protection("OUT"), c.Protection("CONTROLLER")
	const admin = `a "b" ' ;=`
	for claim, holds := range map[string]bool{
		"the protocols":            in.TLS == nil && quorum.SASL == nil,
		"the keystores":            out.TLS.Keystore.Path == "out.p12" && quorum.TLS.Keystore.Path == "all.pem",
		"the key's password":       out.TLS.Key.Password == "hunter2",
		"certificates":             quorum.TLS.ClientAuth == tls.RequireAndVerifyClientCert && out.TLS.ClientAuth == tls.NoClientCert,
		"the warning":              len(warnings) == 1 && strings.Contains(warnings[0], "listener.name.out.ssl.client.auth"),
		"its own credential":       in.SASL.Own == Credential{ScramSHA512, "node", "hunter2"} && out.SASL.Own == Credential{},
		"the users between nodes":  maps.Equal(in.SASL.Mechanisms[0].Users, map[string]Secret{"node": "hunter2", "admin": admin}),
		"no node among the others": maps.Equal(out.SASL.Mechanisms[1].Users, map[string]Secret{"admin": admin}),
		"the users of PLAIN":       maps.Equal(out.SASL.Mechanisms[0].Users, map[string]Secret{"alice": "hunter2"}),
		"the sessions":             out.SASL.Mechanisms[0].MaxSession > 0 && out.SASL.Mechanisms[1].MaxSession == 0,
	} {
		if !holds {
			t.Errorf("wrong: %s", claim)
		}
	}
}

func TestSecretsAreNeitherDescribedNorPrinted(t *testing.T) {
	c, _, _ := secured(nil)
	shown := fmt.Sprintf("%+v %+v", *c.Protection("OUT").TLS, *c.Protection("IN").SASL)
	for _, e := range c.DescribeBroker() {
		shown += fmt.Sprintln(e.Name, e.Sensitive, e.Synonyms)
		if e.Value != nil {
			shown += *e.Value
		}
	}
	if strings.Contains(shown, "hunter2") || !strings.Contains(shown, "listener.name.out.plain.sasl.jaas.config true") ||
		!strings.Contains(shown, "out.p12") {
		t.Errorf("shown:\n%s", shown)
	}
}

func TestSecuritySettingsThatCannotBeHonouredStopTheStart(t *testing.T) {
	const outPlain = "listener.name.out.plain.sasl.jaas.config"
	for _, c := range [][3]string{
		{"sasl.enabled.mechanisms", "GSSAPI", "must be one of: PLAIN"},
		{"sasl.kerberos.service.name", "kafka", "no Kerberos"},
		{"listener.name.out.gssapi.sasl.jaas.config", "hunter2", "no mechanism that Ottla has"},
		{"listener.name.otu.ssl.client.auth", "required", "no listener of this node"},
		{"listener.name.out.plain.ssl.client.auth", "required", "take the mechanism out"},
		{"listener.name.in.ssl.client.auth", "required", "no listener that it applies to uses TLS"},
		{"ssl.client.auht", "hunter2", "no such setting"},
		{"ssl.engine.factory.class", "com.example.Engine", "Java classes"},
		{"sasl.login.callback.handler.class", "com.example.Login", "Java classes"},
		{"principal.builder.class", "com.example.Builder", "must be one of"},
		{"listener.name.out.plain.sasl.server.callback.handler.class", "com.example.Ldap", "must be one of"},
		{outPlain, `com.example.Module required user_a="hunter2";`, "cannot run for PLAIN"},
		{outPlain, scramModule + `user_a="hunter2";`, "cannot run for PLAIN"},
		{outPlain, plainModule + `user_a="hunter2"`, "must be one login module"},
		{outPlain, plainModule + `user_a="hunter2"; ` + plainModule + ";", "must be one login module"},
		{outPlain, plainModule + `user_a="";`, "without a password"},
		{outPlain, plainModule + `user_a="${file:/hunter2:a}";`, "config provider"},
		{outPlain, "-", "must declare the users"},
		{"sasl.jaas.config", scramModule + ";", "needs a username and a password"},
		{"sasl.mechanism.inter.broker.protocol", "PLAIN", "does not offer"},
		{"sasl.mechanism.controller.protocol", "OAUTHBEARER", "must be one of"},
		{"sasl.mechanism.controller.protocol", "SCRAM-SHA-512", "the listener CONTROLLER is SSL"},
		{"listener.name.out.sasl.enabled.mechanisms", "OAUTHBEARER", "jwks.endpoint.url is not set"},
		{"sasl.oauthbearer.jwks.endpoint.url", "ftp://u:hunter2@h", "must start with https://"},
		{"ssl.keystore.location", "-", "CONTROLLER needs a key"},
		{"ssl.keystore.key", "hunter2", "cannot be set together"},
		{"ssl.truststore.location", "-", "any public authority"},
		{"ssl.enabled.protocols", "TLSv1.1", "must be one of"},
		{"ssl.cipher.suites", "TLS_AES_256_GCM_SHA384", "only some suites of TLS 1.3"},
		{"ssl.cipher.suites", "TLS_RSA_WITH_RC4_128_SHA", "no secure way"},
		{"ssl.principal.mapping.rules", "RULE:(?=a)/b/", "not RE2"},
		{"security.inter.broker.protocol", "SSL", "which is SASL_PLAINTEXT"},
	} {
		_, _, err := secured(map[string]string{c[0]: c[1]})
		wantDiscreetError(t, c[0]+"="+c[1], err, c[2])
	}
}

func TestAMechanismForBrokersThatDoNotLogInStopsTheStart(t *testing.T) {
	_, _, err := secured(map[string]string{
		"listener.security.protocol.map":       "IN:PLAINTEXT,OUT:SASL_SSL,CONTROLLER:SSL",
		"sasl.mechanism.inter.broker.protocol": "SCRAM-SHA-512",
	})
	wantDiscreetError(t, "a mechanism without SASL", err, "the listener IN is PLAINTEXT")
}

func TestCipherSuitesOfTLS12AloneSwitchOffTLS13(t *testing.T) {
	c, _, err := secured(map[string]string{"ssl.cipher.suites": "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,TLS_DHE_RSA_WITH_AES_256_GCM_SHA384"})
	if err != nil {
		t.Fatal(err)
	}
	if got := c.Protection("OUT").TLS; got.MaxVersion != tls.VersionTLS12 || len(got.CipherSuites) != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestTheFirstMappingRuleThatMatchesTheWholeSubjectDecides(t *testing.T) {
	rules, err := parseMappingRules(`RULE:^CN=(.*?),OU=Services.*$/$1/,
		RULE:CN=(\w+),OU=(?<unit>\w+)/$1x@${unit}\/\$1$3/L , RULE:CN=a\/b/slash/U`)
	if err != nil {
		t.Fatal(err)
	}
	for subject, want := range map[string]string{
		"CN=App,OU=Services,O=X": "App", "CN=Bob,OU=Ops": "bobx@ops/$1$3", "CN=a/b": "SLASH", "CN=Bob,OU=Ops,O=X": "",
	} {
		if got, ok := rules.Apply(subject); got != want || ok != (want != "") {
			t.Errorf("%s became %q, %v", subject, got, ok)
		}
	}
	for _, bad := range []string{"", "RULE:a/b", "RULE:a/b/X", "default", "DEFAULT DEFAULT", "RULE:a)|(b/c/"} {
		if _, err := parseMappingRules(bad); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func FuzzMappingRules(f *testing.F) {
	f.Add(`RULE:^CN=(.*?),O=\/(?<a>x)$/$1${a}\$/L,DEFAULT`, "CN=a,O=/x")
	f.Fuzz(func(t *testing.T, text, subject string) {
		if rules, err := parseMappingRules(text + ",DEFAULT"); err == nil {
			if _, ok := rules.Apply(subject); !ok {
				t.Error("DEFAULT did not match")
			}
		}
	})
}

func FuzzJAAS(f *testing.F) {
	f.Add(plainModule+`a=b c="d\"" 'e'='f';`, `pass"; \word`)
	f.Fuzz(func(t *testing.T, text, password string) {
		_, _ = parseJAAS(text)
		written := loginModule{moduleOf(Plain), map[string]string{"p": password}}.text()
		if module, err := parseJAAS(written); err != nil || module.options["p"] != password {
			t.Errorf("%q came back as %q, %v", password, module.options["p"], err)
		}
	})
}
