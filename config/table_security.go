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
		doc: "A PEM file with the key, where the keystore is a PEM file with only the chain."},
	{name: "ssl.keystore.password", kind: password, doc: "The password of a PKCS12 or JKS keystore."},
	{name: "ssl.key.password", kind: password, defDoc: "that of the keystore",
		doc: "The password of the key, in JKS or as encrypted PKCS8 in PEM."},
	{name: "ssl.keystore.key", kind: password, doc: "The key itself, as PEM, in place of a file."},
	{name: "ssl.keystore.certificate.chain", kind: password, doc: "The chain itself, as PEM, in place of a file."},
	{name: truststoreName, kind: text, defDoc: "the system's authorities, for other nodes only",
		doc: "The file with the authorities that sign the certificates of clients and nodes: PEM, PKCS12 or JKS. " +
			"It is read again when it changes."},
	{name: "ssl.truststore.password", kind: password, doc: "The password of a PKCS12 or JKS truststore."},
	{name: "ssl.truststore.certificates", kind: password, doc: "The authorities themselves, as PEM, in place of a file."},
	{name: clientAuthName, kind: text, def: "none", valid: oneOf("none", "requested", "required"),
		doc: "Whether clients present certificates. A SASL_SSL listener needs this under its own prefix."},
	{name: "ssl.principal.mapping.rules", kind: text, def: "DEFAULT",
		valid: rule{text: "`RULE:pattern/name/[L,U]` or `DEFAULT`, with commas", check: func(v value) error {
			_, err := parseMappingRules(string(v))
			return err
		}},
		doc: "How a certificate's subject becomes a user's name. The first rule that matches decides."},
	{name: "ssl.enabled.protocols", kind: list, def: "TLSv1.2,TLSv1.3", valid: oneOf("TLSv1.2", "TLSv1.3"),
		doc: "The versions of TLS."},
	{name: "ssl.cipher.suites", kind: list, defDoc: "those that Go holds to be secure",
		doc: "The cipher suites, by their IANA names. Of the three in TLS 1.3, list all or none."},
	{name: hostCheckName, kind: text, def: "https",
		valid: rule{text: "`https`, or empty", check: func(v value) error {
			if !slices.Contains([]value{"https", "HTTPS", ""}, v) {
				return errors.New("must be https or empty")
			}
			return nil
		}},
		doc: "If empty, this node does not compare another's host name with its certificate."},
})

var saslRows = slices.Concat(perListener([]*setting{
	{name: mechanismsName, kind: list, valid: oneOf(mechanisms...), doc: "The mechanisms that a SASL listener offers."},
	{name: jaasName, kind: password,
		doc: "A login module of Kafka's. Each user_NAME option declares a user, and username and password " +
			"are what this node logs in to others with."},
	{name: "connections.max.reauth.ms", kind: long, def: "0", valid: atLeast(0),
		doc: "How long a SASL login lasts before the client must repeat it. With 0, only tokens expire."},
	{name: "sasl.server.max.receive.size", kind: integer, def: "524288", valid: atLeast(1024),
		doc: "The largest request before a SASL login."},
	{name: "connection.failed.authentication.delay.ms", kind: integer, def: "100", valid: between(0, 5000),
		doc: "How long the refusal of a SASL login is held back."},
	{name: jwksName, kind: text, valid: rule{text: "an https, http or file URL", check: checkJWKSURL},
		doc: "The keys that sign OAUTHBEARER tokens."},
	{name: "sasl.oauthbearer.jwks.endpoint.refresh.ms", kind: long, def: "3600000", valid: atLeast(1000),
		doc: "How often those keys are read. A token with an unknown key has them read sooner."},
	{name: "sasl.oauthbearer.expected.issuer", kind: text, doc: "The iss of every token. Required."},
	{name: "sasl.oauthbearer.expected.audience", kind: list, doc: "A token's aud must hold one of these. Required."},
	{name: "sasl.oauthbearer.sub.claim.name", kind: text, def: "sub", doc: "The claim that names the user."},
	{name: "sasl.oauthbearer.clock.skew.seconds", kind: integer, def: "30", valid: atLeast(0),
		doc: "How far the issuer's clock may be from this node's."},
}), []*setting{
	{name: brokerMechanism, kind: text, valid: oneOf(Plain, ScramSHA256, ScramSHA512), topology: true,
		defDoc: "the listener's first with a username", doc: "How this broker logs in to other brokers."},
	{name: quorumMechanism, kind: text, valid: oneOf(Plain, ScramSHA256, ScramSHA512), topology: true,
		defDoc: "the listener's first with a username", doc: "How this node logs in to controllers."},
	{name: brokerProtocolName, kind: text, valid: oneOf(protocols...), topology: true,
		doc: "Picks the listener of that name for replication, in place of inter.broker.listener.name."},
})

// javaRows choose among Java's implementations. Only values that mean what Ottla does are allowed.
var javaRows = perListener([]*setting{
	javaChoice(keystoreTypeName, "JKS", "PKCS12", "PEM"), // the file's content decides
	javaChoice("ssl.truststore.type", "JKS", "PKCS12", "PEM"),
	javaChoice("ssl.protocol", "TLS", "TLSv1.2", "TLSv1.3"),
	javaChoice("ssl.keymanager.algorithm", "SunX509", "PKIX"),
	javaChoice("ssl.trustmanager.algorithm", "SunX509", "PKIX"),
	javaChoice("ssl.secure.random.implementation", "SHA1PRNG", "NativePRNG", "DRBG"),
	javaChoice("principal.builder.class", "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder"),
	javaChoice(validatorName, oauthPackage+"OAuthBearerValidatorCallbackHandler",
		oauthPackage+"secured.OAuthBearerValidatorCallbackHandler"),
	javaChoice("sasl.oauthbearer.jwt.validator.class", oauthPackage+"DefaultJwtValidator", oauthPackage+"BrokerJwtValidator"),
	javaChoice("sasl.oauthbearer.scope.claim.name"), // no rule looks at scopes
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
