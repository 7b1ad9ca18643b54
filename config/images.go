package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// This file handles the security variables of Kafka's container images, such as Bitnami's
// KAFKA_CLIENT_USERS. They apply to whichever listeners use TLS or SASL, so they are read after every
// other source. They only fill in settings that are still unset.

const keystoreTypeName = "ssl.keystore.type"

// A listenerLayout is a node's roles, listeners and their protocols, without their security settings.
type listenerLayout struct {
	*Config
	protocols map[string]string // by listener
}

// using returns the listeners whose protocol has part in its name.
func (o listenerLayout) using(part string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(o.protocols)), func(listener string) bool {
		return !strings.Contains(o.protocols[listener], part)
	})
}

func (l *loader) layout() (o listenerLayout, err error) {
	o.Config = &Config{static: map[string]value{}, derived: map[string]value{}}
	for _, s := range slices.Concat(nodeRows, saslRows) {
		if text := l.get(s.name); len(splitList(text)) > 0 {
			o.static[s.name], err = s.parse(s.name, s.normalize(text))
			if err != nil {
				return o, err
			}
		}
	}
	for _, step := range []func() error{o.readQuorum, o.readListeners, o.readRoles, o.readInterBroker} {
		if err := step(); err != nil {
			return o, err
		}
	}
	o.protocols, _, err = o.readProtocols()
	return o, err
}

func (l *loader) addImageSecurity() error {
	o, err := l.layout()
	if err != nil {
		return err
	}
	if slices.Contains([]string{"no", "false", "0"}, strings.ToLower(getenv("ALLOW_PLAINTEXT_LISTENER"))) {
		for _, listener := range o.Listeners {
			if o.protocols[listener.Name] == plaintext && !listener.Controller {
				return fmt.Errorf("ALLOW_PLAINTEXT_LISTENER forbids the listener %s: give it another protocol in %s",
					listener.Name, protocolMapName)
			}
		}
	}
	for _, add := range []func(listenerLayout) error{l.addBitnamiTLS, l.addBitnamiUsers, l.addJAASFile} {
		if err := add(o); err != nil {
			return err
		}
	}
	return nil
}

// unhonoured returns the error for a security variable that would have no effect. lack says why.
func unhonoured(variable, lack string) error {
	return fmt.Errorf("%s is a security setting that would not be honoured, since %s: see %s, or remove it to run without",
		variable, lack, protocolMapName)
}

// bitnamiSecret returns the content of the file that VARIABLE_FILE names, or else the value of
// VARIABLE.
func bitnamiSecret(variable string) (string, error) {
	if path := getenv(variable + "_FILE"); path != "" {
		return readSecret(variable+"_FILE", path)
	}
	return getenv(variable), nil
}

func (l *loader) addBitnamiTLS(o listenerLayout) error {
	const passwordVariable, typeVariable = "KAFKA_CERTIFICATE_PASSWORD", "KAFKA_TLS_TYPE"
	secret, err := bitnamiSecret(passwordVariable)
	if err != nil {
		return err
	}
	isPEM := strings.EqualFold(l.get(keystoreTypeName), "PEM")
	if secret != "" {
		l.setDefault("ssl.key.password", secret, passwordVariable)
		if !isPEM {
			l.setDefault("ssl.keystore.password", secret, passwordVariable)
			l.setDefault("ssl.truststore.password", secret, passwordVariable)
		}
	}
	if len(o.using("SSL")) == 0 {
		if o.IsBroker && getenv(typeVariable) != "" {
			return unhonoured(typeVariable, "no listener uses TLS")
		}
		return nil
	}
	isBitnami := secret != "" || slices.ContainsFunc(slices.Collect(maps.Values(l.origins)), func(origin string) bool {
		return strings.HasPrefix(origin, "KAFKA_CFG_") || strings.HasPrefix(origin, "KAFKA_TLS_")
	})
	if !isBitnami {
		return nil
	}
	// Bitnami's image requires client certificates by default, and its users rely on that.
	for listener, protocol := range o.protocols {
		if protocol == "SSL" && !l.has(clientAuthName) {
			l.setDefault(scope{listener: listener}.prefix()+clientAuthName, "required", "the default of KAFKA_TLS_CLIENT_AUTH")
		}
	}

	extension := map[bool]string{false: ".jks", true: ".pem"}[isPEM]
	mounted := cmp.Or(getenv("KAFKA_MOUNTED_CONF_DIR"), "/bitnami/kafka/config")
	find := func(name, file, inline string) (found bool) {
		for _, dir := range []string{mounted, "/opt/bitnami/kafka/config"} {
			path := filepath.Join(dir, "certs", file)
			if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) && !l.has(name) && !l.has(inline) {
				l.set(name, path, quoteIfNeeded(path))
				return true
			}
		}
		return false
	}
	hasKeystore := find(keystoreName, "kafka.keystore"+extension, "ssl.keystore.certificate.chain")
	if hasKeystore && isPEM {
		find("ottla.ssl.key.location", "kafka.keystore.key", "ssl.keystore.key")
	}
	find(truststoreName, "kafka.truststore"+extension, "ssl.truststore.certificates")
	return nil
}

// bitnamiUsers holds the users from one pair of variables: one for the names and one for the passwords.
type bitnamiUsers struct {
	origin           string
	names, passwords []string
}

// readBitnamiUsers reads one pair of variables. It uses the image's default user name, but never the
// image's default password.
func readBitnamiUsers(nameVariable, passwordVariable, defaultName string, split func(string) []string) (bitnamiUsers, error) {
	names, namesErr := bitnamiSecret(nameVariable)
	passwords, err := bitnamiSecret(passwordVariable)
	err = cmp.Or(namesErr, err)
	if err != nil || names+passwords == "" {
		return bitnamiUsers{}, err
	}
	users := bitnamiUsers{passwordVariable, split(cmp.Or(names, defaultName)), split(passwords)}
	if passwords == "" || len(users.names) == 0 || len(users.names) != len(users.passwords) {
		return users, fmt.Errorf("%s must have one password for each name in %s; there is no default password",
			passwordVariable, nameVariable)
	}
	return users, nil
}

func (l *loader) addBitnamiUsers(o listenerLayout) error {
	several := func(text string) []string {
		return strings.Fields(strings.NewReplacer(",", " ", ";", " ").Replace(text))
	}
	one := func(text string) []string { return []string{text} }
	clients, clientsErr := readBitnamiUsers("KAFKA_CLIENT_USERS", "KAFKA_CLIENT_PASSWORDS", "user", several)
	broker, brokerErr := readBitnamiUsers("KAFKA_INTER_BROKER_USER", "KAFKA_INTER_BROKER_PASSWORD", "user", one)
	controller, err := readBitnamiUsers("KAFKA_CONTROLLER_USER", "KAFKA_CONTROLLER_PASSWORD", "controller_user", one)
	origin := cmp.Or(clients.origin, broker.origin, controller.origin)
	err = cmp.Or(clientsErr, brokerErr, err)
	if err != nil || origin == "" {
		return err
	}

	listeners := o.using("SASL")
	switch {
	case o.IsBroker && clients.origin != "" && !slices.ContainsFunc(listeners, func(name string) bool { return name != o.ControllerListener }):
		return unhonoured(clients.origin, "no listener for clients uses SASL")
	case o.IsBroker && broker.origin != "" && !slices.Contains(listeners, o.InterBrokerListener):
		return unhonoured(broker.origin, "the listener "+o.InterBrokerListener+" does not use SASL")
	case controller.origin != "" && !slices.Contains(listeners, o.ControllerListener):
		return unhonoured(controller.origin, "the listener "+o.ControllerListener+" does not use SASL")
	}

	for _, listener := range listeners {
		var own, others bitnamiUsers
		s := scope{listener: listener}
		switch listener {
		case o.ControllerListener:
			own = controller
			if l.has(quorumMechanism) {
				l.setDefault(s.prefix()+mechanismsName, l.get(quorumMechanism), l.origins[quorumMechanism])
			}
		case o.InterBrokerListener:
			own, others = broker, clients
		default:
			others = clients
		}
		l.setDefault(mechanismsName, strings.Join([]string{Plain, ScramSHA256, ScramSHA512}, ","), origin)
		options, err := loginOptions(own, others)
		if err != nil {
			return err
		}
		for _, s.mechanism = range []string{Plain, ScramSHA256, ScramSHA512} {
			if len(options) > 0 {
				l.setDefault(s.prefix()+jaasName, loginModule{moduleOf(s.mechanism), options}.text(), cmp.Or(own.origin, others.origin))
			}
		}
	}
	return nil
}

// loginOptions returns the options of a login module that declares all of the users. The node itself
// logs in as the user in own.
func loginOptions(own, others bitnamiUsers) (map[string]string, error) {
	options := map[string]string{}
	for _, users := range []bitnamiUsers{own, others} {
		for i, name := range users.names {
			if earlier, ok := options["user_"+name]; ok && earlier != users.passwords[i] {
				return nil, fmt.Errorf("%s gives the user %s a second password: use another name", users.origin, quoteIfNeeded(name))
			}
			options["user_"+name] = users.passwords[i]
		}
	}
	if own.origin != "" {
		options["username"], options["password"] = own.names[0], own.passwords[0]
	}
	return options, nil
}
