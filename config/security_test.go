package config

import (
	"strings"
	"testing"
)

func TestSecuritySettingsStopTheStartWithoutShowingTheirValue(t *testing.T) {
	for name := range strings.FieldsSeq(`ssl.keystore.password SSL.KEY.PASSWORD ssl_key_password
		ssl.client.auth sasl.jaas.config sasl.enabled.mechanisms listener.name.out.ssl.key.password
		listener.name.out.plain.sasl.jaas.config super_users
		principal.builder.class delegation.token.secret.key
		security.inter.broker.protocol create.topic.policy.class.name client.passwords`) {
		_, _, err := New(map[string]string{name: "hunter2"})
		wantError(t, name, err, strings.ToLower(name)+" is a security setting")
		if err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the secret is in %q", err)
		}
	}
}

func TestListenersThatShouldBeProtectedAreRefused(t *testing.T) {
	const protocols = " listener.security.protocol.map="
	wantRefused(t, map[string]string{
		"listeners=SSL://:9093":                                                     "has no TLS",
		"listeners=PLAINTEXT://:1,sasl_plaintext://:2":                              "has no TLS",
		"advertised.listeners=SASL_SSL://h:1":                                       "has no TLS",
		"listeners=OUT://:1" + protocols + "out:sasl_ssl":                           `makes the listener "OUT" SASL_SSL`,
		"listeners=OUT://:1" + protocols + "OUTT:SSL":                               "has no entry for the listener OUT",
		protocols + "PLAINTEXT:SSL,PLAINTEXT:PLAINTEXT":                             "two protocols",
		protocols + "PLAINTEXT:TLS":                                                 "must be NAME:PROTOCOL",
		threeVoters + "node.id=4 controller.listener.names=Q" + protocols + "Q:SSL": `listener "Q" SSL`,
		threeVoters + "node.id=4" + protocols + "CONTROLLER:SSL":                    `listener "CONTROLLER" SSL`,
	})
}

func TestSecuritySettingsThatAskForNothingAreAccepted(t *testing.T) {
	c := mustNew(t, `security.inter.broker.protocol=PLAINTEXT ssl.client.auth=none
		authorizer.class.name= allow.everyone.if.no.acl.found=true zookeeper.ssl.client.enable=true
		listeners=NO_TLS://:1 listener.security.protocol.map=NO_TLS:PLAINTEXT,SSL:SSL`)
	if c.InterBrokerListener != "NO_TLS" {
		t.Errorf("brokers replicate through %q", c.InterBrokerListener)
	}
}
