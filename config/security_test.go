package config

import (
	"strings"
	"testing"
)

func TestSecuritySettingsStopTheStartWithoutShowingTheirValue(t *testing.T) {
	for name := range strings.FieldsSeq(`ssl.keystore.password SSL.KEY.PASSWORD ssl_key_password
		sasl.jaas.config listener.name.out.ssl.key.password
		listener.name.out.plain.sasl.jaas.config super_users
		delegation.token.secret.key
		create.topic.policy.class.name client.passwords`) {
		_, _, err := New(map[string]string{name: "hunter2"})
		wantDiscreetError(t, name, err, strings.ToLower(name)+" is a security setting")
	}
}

func TestListenersThatShouldBeProtectedAreRefusedWithoutTheMeans(t *testing.T) {
	const protocols = " listener.security.protocol.map="
	wantRefused(t, map[string]string{
		"listeners=SSL://:9093":                                                          "SSL needs a key",
		"listeners=PLAINTEXT://:1,sasl_plaintext://:2":                                   "SASL_PLAINTEXT needs some of",
		"advertised.listeners=SASL_SSL://h:1":                                            "SASL_SSL needs a key",
		"listeners=OUT://:1" + protocols + "out:sasl_ssl":                                "OUT needs a key",
		"listeners=OUT://:1" + protocols + "OUTT:SSL":                                    "has no entry for the listener OUT",
		protocols + "PLAINTEXT:SSL,PLAINTEXT:PLAINTEXT":                                  "two protocols",
		threeVoters + "node.id=4" + protocols + "CONTROLER:SSL":                          "has no entry for the listener CONTROLLER",
		protocols + "SSL:SSL listener.name.ssl.ssl.client.auth=required":                 "no listener of this node",
		protocols + "PLAINTEXT:TLS":                                                      "must be NAME:PROTOCOL",
		threeVoters + "node.id=4 controller.listener.names=Q" + protocols + "Q:SASL_SSL": "needs a username",
		threeVoters + "node.id=4" + protocols + "CONTROLLER:SASL_SSL":                    "needs a username",
	})
}

func TestATypoInTheNameOfASecuritySettingStopsTheStart(t *testing.T) {
	wantRefused(t, map[string]string{
		"authoriser.class.name=" + standardAuthorizer: "did you mean authorizer.class.name?",
		"connections.max.reath.ms=1000":               "did you mean connections.max.reauth.ms?",
		"sll.client.auth=required":                    "did you mean ssl.client.auth?",
		"listener.securty.protocol.map=PLAINTEXT:SSL": "did you mean listener.security.protocol.map?",
	})
}

func TestAControllerIgnoresTheBrokersSecuritySettingsButNotThoseOfItsListener(t *testing.T) {
	const controller = "process.roles=controller listeners=CONTROLLER://:9093 "
	mustNew(t, controller+"ssl.keystore.location=node.pem listener.security.protocol.map=OUT:SSL listener.name.out.ssl.client.auth=required")
	wantRefused(t, map[string]string{
		controller + "listener.name.controller.ssl.client.auth=required":      "uses TLS",
		controller + "listener.name.controller.sasl.enabled.mechanisms=PLAIN": "uses SASL",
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
