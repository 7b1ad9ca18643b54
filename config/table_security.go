package config

import (
	"errors"
	"net/url"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	password = kmsg.ConfigTypePassword

	mechanismsName     = "sasl.enabled.mechanisms"
	jaasName           = "sasl.jaas.config"
	clientAuthName     = "ssl.client.auth"
	keystoreName       = "ssl.keystore.location"
	truststoreName     = "ssl.truststore.location"
	validatorName      = "sasl.server.callback.handler.class"
	jwksName           = "sasl.oauthbearer.jwks.endpoint.url"
	brokerMechanism    = "sasl.mechanism.inter.broker.protocol"
	quorumMechanism    = "sasl.mechanism.controller.protocol"
	brokerProtocolName = "security.inter.broker.protocol"

	oauthPackage = "org.apache.kafka.common.security.oauthbearer."
)

// The SASL mechanisms.
const (
	Plain       = "PLAIN"
	ScramSHA256 = "SCRAM-SHA-256"
	ScramSHA512 = "SCRAM-SHA-512"
	OAuthBearer = "OAUTHBEARER"
)

var mechanisms = []string{Plain, ScramSHA256, ScramSHA512, OAuthBearer}

var tlsRows = perListener([]*setting{
	{name: keystoreName, kind: text,
		doc: "The file with the node's key and certificate chain: PEM, PKCS12 or JKS. It is read again when it changes."},
	{name: "ottla.ssl.key.location", kind: text,
		doc: "A PEM file with the private key. Use it when the keystore is a PEM file that has only " +
			"the certificate chain."},
	{name: "ssl.keystore.password", kind: password, doc: "The password of a PKCS12 or JKS keystore."},
	{name: "ssl.key.password", kind: password, defDoc: "the keystore's password",
		doc: "The password of the private key, for a JKS keystore or an encrypted PKCS8 key in PEM."},
	{name: "ssl.keystore.key", kind: password,
		doc: "The private key as PEM text, instead of a keystore file."},
	{name: "ssl.keystore.certificate.chain", kind: password,
		doc: "The certificate chain as PEM text, instead of a keystore file."},
	{name: truststoreName, kind: text, defDoc: "the system's authorities, used only to verify other nodes",
		doc: "The file with the certificate authorities that sign the certificates of clients and " +
			"nodes: PEM, PKCS12 or JKS. It is read again when it changes."},
	{name: "ssl.truststore.password", kind: password, doc: "The password of a PKCS12 or JKS truststore."},
	{name: "ssl.truststore.certificates", kind: password,
		doc: "The certificate authorities as PEM text, instead of a truststore file."},
	{name: clientAuthName, kind: text, def: "none", valid: oneOf("none", "requested", "required"),
		doc: "Whether clients must present a certificate. For a SASL_SSL listener, it applies only if " +
			"it is set with the listener's prefix."},
	{name: "ssl.principal.mapping.rules", kind: text, def: "DEFAULT",
		valid: rule{text: "`RULE:pattern/name/[L,U]` or `DEFAULT`, with commas", check: func(v value) error {
			_, err := parseMappingRules(string(v))
			return err
		}},
		doc: "How a certificate's subject becomes a user's name. The first rule that matches decides."},
	{name: "ssl.enabled.protocols", kind: list, def: "TLSv1.2,TLSv1.3", valid: oneOf("TLSv1.2", "TLSv1.3"),
		doc: "The TLS versions that are allowed."},
	{name: "ssl.cipher.suites", kind: list, defDoc: "those that Go considers secure",
		doc: "The cipher suites that are allowed, by their IANA names. TLS 1.3 has three suites: list " +
			"all of them or none."},
	{name: hostCheckName, kind: text, def: "https",
		valid: rule{text: "`https`, or empty", check: func(v value) error {
			if !slices.Contains([]value{"https", "HTTPS", ""}, v) {
				return errors.New("must be https or empty")
			}
			return nil
		}},
		doc: "With https, this node checks another node's host name against that node's certificate. " +
			"An empty value turns the check off."},
})

var saslRows = slices.Concat(perListener([]*setting{
	{name: mechanismsName, kind: list, valid: oneOf(mechanisms...), doc: "The mechanisms that a SASL listener offers."},
	{name: jaasName, kind: password,
		doc: "One of Kafka's login modules, with its options. Each user_NAME option declares a user. " +
			"The options username and password are what this node logs in to other nodes with."},
	{name: "connections.max.reauth.ms", kind: long, def: "0", valid: atLeast(0),
		doc: "How long a SASL session lasts before the client must authenticate again. With 0, a " +
			"session ends only when its token expires."},
	{name: "sasl.server.max.receive.size", kind: integer, def: "524288", valid: atLeast(1024),
		doc: "The maximum size of a request from a client that has not yet authenticated with SASL."},
	{name: "connection.failed.authentication.delay.ms", kind: integer, def: "100", valid: between(0, 5000),
		doc: "How long the broker waits before it answers a failed SASL authentication."},
	{name: jwksName, kind: text, valid: rule{text: "an https, http or file URL", check: checkJWKSURL},
		doc: "The URL of the keys (JWKS) with which OAUTHBEARER tokens are verified."},
	{name: "sasl.oauthbearer.jwks.endpoint.refresh.ms", kind: long, def: "3600000", valid: atLeast(1000),
		doc: "How often the JWKS is read again. A token that is signed with an unknown key causes an " +
			"earlier read."},
	{name: "sasl.oauthbearer.expected.issuer", kind: text,
		doc: "The value that a token's iss claim must have. Required for OAUTHBEARER."},
	{name: "sasl.oauthbearer.expected.audience", kind: list,
		doc: "A token's aud claim must contain one of these. Required for OAUTHBEARER."},
	{name: "sasl.oauthbearer.sub.claim.name", kind: text, def: "sub", doc: "The claim that names the user."},
	{name: "sasl.oauthbearer.clock.skew.seconds", kind: integer, def: "30", valid: atLeast(0),
		doc: "How far the issuer's clock may be from this node's."},
}), []*setting{
	{name: brokerMechanism, kind: text, valid: oneOf(Plain, ScramSHA256, ScramSHA512), topology: true,
		defDoc: "the listener's first mechanism that has a username",
		doc:    "The SASL mechanism with which this broker logs in to other brokers."},
	{name: quorumMechanism, kind: text, valid: oneOf(Plain, ScramSHA256, ScramSHA512), topology: true,
		defDoc: "the listener's first mechanism that has a username",
		doc:    "The SASL mechanism with which this node logs in to controllers."},
	{name: brokerProtocolName, kind: text, valid: oneOf(protocols...), topology: true,
		doc: "An alternative to inter.broker.listener.name: brokers replicate through the listener " +
			"that has this name."},
})

// javaRows are settings that choose among Java's implementations. They have no effect, and accept only
// values that agree with what Ottla does.
var javaRows = perListener([]*setting{
	javaChoice(keystoreTypeName, "JKS", "PKCS12", "PEM"), // Ottla detects the type from the file's content
	javaChoice("ssl.truststore.type", "JKS", "PKCS12", "PEM"),
	javaChoice("ssl.protocol", "TLS", "TLSv1.2", "TLSv1.3"),
	javaChoice("ssl.keymanager.algorithm", "SunX509", "PKIX"),
	javaChoice("ssl.trustmanager.algorithm", "SunX509", "PKIX"),
	javaChoice("ssl.secure.random.implementation", "SHA1PRNG", "NativePRNG", "DRBG"),
	javaChoice("principal.builder.class", "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder"),
	javaChoice(validatorName, oauthPackage+"OAuthBearerValidatorCallbackHandler",
		oauthPackage+"secured.OAuthBearerValidatorCallbackHandler"),
	javaChoice("sasl.oauthbearer.jwt.validator.class", oauthPackage+"DefaultJwtValidator", oauthPackage+"BrokerJwtValidator"),
	javaChoice("sasl.oauthbearer.scope.claim.name"), // Ottla does not use a token's scopes
	javaChoice("sasl.oauthbearer.jwks.endpoint.retry.backoff.ms"),
	javaChoice("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms"),
})

func javaChoice(name string, choices ...string) *setting {
	return &setting{name: name, kind: text, valid: oneOf(choices...), hidden: true,
		doc: "Accepted so that Kafka's settings work unchanged."}
}

func perListener(rows []*setting) []*setting {
	for _, s := range rows {
		s.perListener, s.topology = true, true
	}
	return rows
}

func checkJWKSURL(v value) error {
	address, err := url.Parse(string(v))
	switch {
	case err == nil && address.Scheme == "file" && address.Path != "":
	case err == nil && (address.Scheme == "https" || address.Scheme == "http") && address.Host != "":
	default:
		return errors.New("must start with https://, http:// or file:/")
	}
	return nil
}
