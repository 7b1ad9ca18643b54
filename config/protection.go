package config

import (
	"cmp"
	"crypto/tls"
	"maps"
	"slices"
	"strings"
	"time"
)

// A Secret is a string that prints as asterisks, so that logging it by mistake reveals nothing.
type Secret string

func (Secret) String() string { return "********" }

// MarshalText hides the secret in JSON logs too.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// A Protection is how the connections of a listener are secured, both those that this node accepts
// and those that it makes to the same listener of other nodes.
type Protection struct {
	TLS  *TLS  // nil for plain TCP
	SASL *SASL // nil if nobody logs in
}

// A Store holds keys or certificates: in a file, or else as PEM in the settings.
type Store struct {
	Path     string
	PEM      Secret
	Password Secret
}

// IsSet reports whether the store was given.
func (s Store) IsSet() bool { return s.Path != "" || s.PEM != "" }

// TLS holds a listener's ssl.* settings.
type TLS struct {
	Keystore, Truststore Store
	Key                  Store // the key's own file, if it is not in the keystore, and the key's password

	ClientAuth             tls.ClientAuthType
	Rules                  MappingRules
	MinVersion, MaxVersion uint16
	CipherSuites           []uint16 // nil for Go's choice
	VerifyHostName         bool
}

// SASL holds a listener's sasl.* settings.
type SASL struct {
	Mechanisms    []Mechanism
	MaxFrameBytes int
	FailureDelay  time.Duration
	Own           Credential // what this node logs in to other nodes with on this listener, if it does
}

// A Mechanism is one way to log in to a listener.
type Mechanism struct {
	Name       string
	Users      map[string]Secret // declared in the settings
	MaxSession time.Duration     // 0 is unlimited
	OAuth      OAuth
}

// OAuth says which tokens are valid.
type OAuth struct {
	JWKS         string // a URL
	Truststore   Store  // for that URL
	Refresh      time.Duration
	Issuer       string
	Audiences    []string
	SubjectClaim string
	ClockSkew    time.Duration
}

// A Credential is what a node logs in with.
type Credential struct {
	Mechanism, Username string
	Password            Secret
}

// Protection returns the security settings of a listener that the node binds, or of
// [Config.ControllerListener].
func (c *Config) Protection(listener string) Protection { return c.protections[listener] }

// A scope looks up settings for one listener and, if mechanism is set, for one of its SASL mechanisms.
type scope struct {
	*Config
	listener, mechanism string
}

// prefix returns "listener.name.LISTENER." or "listener.name.LISTENER.MECHANISM.", in lower case.
func (s scope) prefix() string {
	return strings.ToLower(listenerPrefix + s.listener + "." + strings.TrimPrefix(s.mechanism+".", "."))
}

// lookUp returns the most specific value of a setting: the mechanism's, the listener's, the broker's or
// the default. givenAs is the full name under which the value was set, or name for the default.
func (s scope) lookUp(name string) (v value, givenAs string) {
	for _, full := range []string{s.prefix() + name, scope{listener: s.listener}.prefix() + name, name} {
		if v, ok := s.static[full]; ok {
			return v, full
		}
	}
	return brokerSettings[name].def, name
}

func (s scope) value(name string) value {
	v, _ := s.lookUp(name)
	return v
}

func (s scope) invalid(name, format string, args ...any) error {
	_, givenAs := s.lookUp(name)
	return invalid(givenAs, format, args...)
}

func (s scope) store(location, password string, inline ...string) (Store, error) {
	store := Store{Path: string(s.value(location)), Password: Secret(s.value(password))}
	for _, name := range inline {
		if text := s.value(name); text != "" && store.Path != "" {
			return Store{}, s.invalid(name, "cannot be set together with %s: keep one", location)
		} else if text != "" {
			store.PEM += Secret(text + "\n")
		}
	}
	return store, nil
}

// readTLS reads the ssl.* settings. bound is false for a listener that this node only connects to.
func (s scope) readTLS(bound, withSASL bool) (*TLS, error) {
	t := &TLS{VerifyHostName: s.value(hostCheckName) != ""}
	t.Rules, _ = parseMappingRules(string(s.value("ssl.principal.mapping.rules"))) // checked by its row
	var errs [3]error
	t.Keystore, errs[0] = s.store(keystoreName, "ssl.keystore.password", "ssl.keystore.key", "ssl.keystore.certificate.chain")
	t.Truststore, errs[1] = s.store(truststoreName, "ssl.truststore.password", "ssl.truststore.certificates")
	errs[2] = s.readVersions(t)
	t.Key = Store{
		Path:     string(s.value("ottla.ssl.key.location")),
		Password: cmp.Or(Secret(s.value("ssl.key.password")), t.Keystore.Password),
	}
	// As in Kafka, a SASL_SSL listener uses ssl.client.auth only if it is set with the listener's
	// prefix.
	if v, givenAs := s.lookUp(clientAuthName); !withSASL || givenAs != clientAuthName {
		t.ClientAuth = map[value]tls.ClientAuthType{
			"requested": tls.VerifyClientCertIfGiven, "required": tls.RequireAndVerifyClientCert,
		}[v]
	}
	switch err := cmp.Or(errs[:]...); {
	case err != nil:
		return nil, err
	case bound && !t.Keystore.IsSet():
		return nil, invalid(keystoreName, "is not set, and the listener %s needs a key and a certificate for TLS", s.listener)
	case bound && t.ClientAuth != tls.NoClientCert && !t.Truststore.IsSet():
		return nil, s.invalid(clientAuthName, "needs %s, or a certificate from any public authority would do", truststoreName)
	}
	return t, nil
}

func (s scope) readVersions(t *TLS) error {
	const suitesName, versionsName, suitesOfTLS13 = "ssl.cipher.suites", "ssl.enabled.protocols", 3
	tls12, tls13 := s.value(versionsName).has("TLSv1.2"), s.value(versionsName).has("TLSv1.3")
	if names := s.value(suitesName).list(); len(names) > 0 {
		tls13Suites := map[string]bool{}
		known := tls.CipherSuites()
		for _, name := range names {
			// As in Java, a suite that is not implemented is never chosen.
			i := slices.IndexFunc(known, func(suite *tls.CipherSuite) bool { return suite.Name == name })
			if i >= 0 && slices.Contains(known[i].SupportedVersions, tls.VersionTLS13) {
				tls13Suites[name] = true
			} else if i >= 0 {
				t.CipherSuites = append(t.CipherSuites, known[i].ID)
			}
		}
		tls12, tls13 = tls12 && len(t.CipherSuites) > 0, tls13 && len(tls13Suites) > 0
		if tls13 && len(tls13Suites) < suitesOfTLS13 {
			return s.invalid(suitesName, "has only some suites of TLS 1.3, which cannot be restricted: list "+
				"TLS_AES_128_GCM_SHA256, TLS_AES_256_GCM_SHA384 and TLS_CHACHA20_POLY1305_SHA256, or none of them")
		}
	}
	t.MinVersion, t.MaxVersion = tls.VersionTLS12, tls.VersionTLS13
	switch {
	case !tls12 && !tls13:
		return s.invalid(suitesName, "and %s leave no secure way to connect: remove one of them", versionsName)
	case !tls12:
		t.MinVersion = tls.VersionTLS13
	case !tls13:
		t.MaxVersion = tls.VersionTLS12
	}
	return nil
}

// readSASL reads the sasl.* settings. ownName is the setting that chooses the mechanism with which this
// node logs in to other nodes on this listener, or "" if it never does.
func (s scope) readSASL(bound bool, ownName string) (*SASL, error) {
	sasl := &SASL{
		MaxFrameBytes: s.value("sasl.server.max.receive.size").int(),
		FailureDelay:  s.value("connection.failed.authentication.delay.ms").millis(),
	}
	offered := s.value(mechanismsName).list()
	if ownName != "" {
		var err error
		sasl.Own, err = s.readOwnCredential(ownName, offered, bound)
		if err != nil {
			return nil, err
		}
	}
	if !bound {
		return sasl, nil
	}
	if len(offered) == 0 {
		return nil, invalid(mechanismsName, "is not set, and the listener %s needs some of: %s",
			s.listener, strings.Join(mechanisms, ", "))
	}
	for _, s.mechanism = range offered {
		m, err := s.readMechanism(sasl.Own)
		if err != nil {
			return nil, err
		}
		sasl.Mechanisms = append(sasl.Mechanisms, m)
	}
	return sasl, nil
}

// options returns the options of the mechanism's login module. A sasl.jaas.config without the
// mechanism's prefix applies only to the mechanisms that its class implements.
func (s scope) options() (map[string]string, error) {
	text, givenAs := s.lookUp(jaasName)
	if text == "" {
		return nil, nil
	}
	module, err := parseJAAS(string(text))
	switch {
	case err != nil:
		return nil, invalid(givenAs, "%v", err)
	case module.class == moduleOf(s.mechanism):
		return module.options, nil
	case givenAs != s.prefix()+jaasName && slices.ContainsFunc(mechanisms, func(m string) bool { return moduleOf(m) == module.class }):
		return nil, nil
	}
	return nil, invalid(givenAs, "names a login module that Ottla cannot run for %s: use %s", s.mechanism, moduleOf(s.mechanism))
}

func (s scope) readOwnCredential(ownName string, offered []string, bound bool) (Credential, error) {
	chosen, candidates := string(s.static[ownName]), offered
	switch {
	case chosen != "" && bound && !slices.Contains(offered, chosen):
		return Credential{}, invalid(ownName, "is %s, which the listener %s does not offer: add it to %s", chosen, s.listener, mechanismsName)
	case chosen != "":
		candidates = []string{chosen}
	case !bound:
		candidates = slices.Concat(offered, mechanisms)
	}
	for _, s.mechanism = range candidates {
		options, err := s.options()
		if err != nil {
			return Credential{}, err
		}
		if s.mechanism != OAuthBearer && options["username"] != "" && options["password"] != "" {
			return Credential{s.mechanism, options["username"], Secret(options["password"])}, nil
		}
	}
	if s.IsController && len(s.Voters) <= 1 && len(s.BootstrapServers) == 0 {
		return Credential{}, nil // there is nobody to log in to
	}
	s.mechanism = cmp.Or(chosen, ScramSHA512)
	return Credential{}, invalid(s.prefix()+jaasName, "needs a username and a password, "+
		"with which this node logs in to the listener %s of the others", s.listener)
}

func (s scope) readMechanism(own Credential) (Mechanism, error) {
	m := Mechanism{Name: s.mechanism, MaxSession: s.value("connections.max.reauth.ms").millis(), Users: map[string]Secret{}}
	options, err := s.options()
	if err != nil {
		return m, err
	}
	if m.Name == OAuthBearer {
		m.OAuth, err = s.readOAuth(options)
		return m, err
	}
	// The nodes must be able to log in before there is any metadata to hold their credential.
	if own.Mechanism == m.Name && m.Name != Plain {
		m.Users[own.Username] = own.Password
	}
	for option, password := range options {
		if name, ok := strings.CutPrefix(option, "user_"); ok {
			if name == "" || password == "" {
				return m, s.invalid(jaasName, "declares a user without a name or without a password")
			}
			m.Users[name] = Secret(password)
		}
	}
	if m.Name == Plain && len(m.Users) == 0 {
		return m, invalid(s.prefix()+jaasName, `must declare the users of PLAIN: %s required user_NAME="PASSWORD";`, moduleOf(Plain))
	}
	return m, nil
}

func (s scope) readOAuth(options map[string]string) (OAuth, error) {
	const issuerName, audienceName = "sasl.oauthbearer.expected.issuer", "sasl.oauthbearer.expected.audience"
	for _, name := range []string{jwksName, issuerName, audienceName} {
		if s.value(name) == "" {
			return OAuth{}, invalid(name, "is not set, and the listener %s needs it for OAUTHBEARER: "+
				"Ottla takes only tokens that a known issuer has signed for this cluster", s.listener)
		}
	}
	for _, option := range slices.Sorted(maps.Keys(options)) {
		if strings.HasPrefix(option, "ssl.") && option != "ssl.protocol" &&
			!slices.Contains([]string{truststoreName, "ssl.truststore.password", "ssl.truststore.type"}, option) {
			return OAuth{}, s.invalid(jaasName, "has the option %s, but Ottla takes only a truststore there", quoteIfNeeded(option))
		}
	}
	return OAuth{
		JWKS:         string(s.value(jwksName)),
		Truststore:   Store{Path: options[truststoreName], Password: Secret(options["ssl.truststore.password"])},
		Refresh:      s.value("sasl.oauthbearer.jwks.endpoint.refresh.ms").millis(),
		Issuer:       string(s.value(issuerName)),
		Audiences:    s.value(audienceName).list(),
		SubjectClaim: string(s.value("sasl.oauthbearer.sub.claim.name")),
		ClockSkew:    s.value("sasl.oauthbearer.clock.skew.seconds").times(1000).millis(),
	}, nil
}
