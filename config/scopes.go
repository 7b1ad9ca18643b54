package config

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

const (
	plaintext       = "PLAINTEXT"
	protocolMapName = "listener.security.protocol.map"
	listenerPrefix  = "listener.name."
)

var protocols = []string{plaintext, "SSL", "SASL_PLAINTEXT", "SASL_SSL"}

// rowOf returns the row of a broker setting. It also finds a security setting under a listener's
// prefix. target is then the listener's name in lower case, followed by ".MECHANISM" if the prefix has
// one.
func rowOf(name string) (row *setting, target string) {
	rest, prefixed := strings.CutPrefix(name, listenerPrefix)
	for i := 0; prefixed && i < len(rest); i++ {
		if s := brokerSettings[rest[i+1:]]; rest[i] == '.' && s != nil && s.perListener {
			return s, rest[:i]
		}
	}
	return brokerSettings[name], ""
}

// readProtocols returns the security protocol of each listener that the node binds or connects to.
// mapped is every listener that listener.security.protocol.map names. It may include unused ones, as in
// Kafka's sample file.
func (c *Config) readProtocols() (used map[string]string, mapped []string, err error) {
	given := map[string]string{}
	for _, item := range splitList(strings.ToUpper(string(c.static[protocolMapName]))) {
		name, protocol, _ := strings.Cut(item, ":")
		name, protocol = strings.TrimSpace(name), strings.TrimSpace(protocol)
		if !slices.Contains(protocols, protocol) {
			return nil, nil, invalid(protocolMapName, "has %q, but each entry must be NAME:PROTOCOL, "+
				"such as INTERNAL:PLAINTEXT", truncate(item))
		}
		if earlier, ok := given[name]; ok && earlier != protocol {
			return nil, nil, invalid(protocolMapName, "gives %q two protocols: keep one", truncate(name))
		}
		given[name] = protocol
	}

	// A node that is only a broker binds no controller listener, but it connects to one.
	c.ControllerListener = controllerNames(c.static[controllersName])[0]
	if i := slices.IndexFunc(c.Listeners, func(l Listener) bool { return l.Controller }); i >= 0 {
		c.ControllerListener = c.Listeners[i].Name
	}
	names := []string{c.ControllerListener}
	for _, l := range c.Listeners {
		names = append(names, l.Name)
	}
	used, mapped = map[string]string{}, slices.Collect(maps.Keys(given))
	for _, name := range names {
		looksSecure := strings.Contains(name, "SSL") || strings.Contains(name, "SASL") || strings.Contains(name, "TLS")
		switch {
		case given[name] != "":
			used[name] = given[name]
		case slices.Contains(protocols, name):
			used[name] = name
		case looksSecure, len(given) > 0 && !slices.Contains(controllerNames(c.static[controllersName]), name),
			slices.ContainsFunc(mapped, func(m string) bool { return !slices.Contains(names, m) && editDistance(m, name) <= 2 }):
			// Do not fall back to PLAINTEXT if there is any sign that the listener was meant to be
			// secured: its name suggests TLS or SASL, the map is set and omits this client listener, or
			// an unused entry looks like a misspelling of its name.
			return nil, nil, invalid(protocolMapName, "has no entry for the listener %s: add it, with one of %s",
				quoteIfNeeded(name), strings.Join(protocols, ", "))
		default:
			used[name] = plaintext
		}
	}
	return used, mapped, nil
}

// readProtections works out how each listener is secured.
func (c *Config) readProtections() error {
	used, mapped, err := c.readProtocols()
	if err != nil {
		return err
	}
	// Nodes may share one file. So a node that is only a controller accepts settings for any listener
	// in the map, and a broker accepts settings for the controller listeners.
	if c.IsBroker {
		mapped = controllerNames(c.static[controllersName])
	}
	if err := c.checkTargets(slices.Concat(mapped, slices.Collect(maps.Keys(used)))); err != nil {
		return err
	}
	if v, ok := c.static[brokerProtocolName]; ok && c.IsBroker && string(v) != used[c.InterBrokerListener] {
		return invalid(brokerProtocolName, "is %s, but brokers replicate through the listener %s, which is %s: "+
			"remove it, and set inter.broker.listener.name", v, c.InterBrokerListener, used[c.InterBrokerListener])
	}
	c.protections = map[string]Protection{}
	for _, name := range slices.Sorted(maps.Keys(used)) {
		c.protections[name], err = (scope{Config: c, listener: name}).protection(used[name])
		if err != nil {
			return err
		}
	}
	return c.checkHonoured()
}

func (s scope) protection(protocol string) (p Protection, err error) {
	bound := slices.ContainsFunc(s.Listeners, func(l Listener) bool { return l.Name == s.listener })
	withSASL := strings.HasPrefix(protocol, "SASL")
	if strings.HasSuffix(protocol, "SSL") {
		p.TLS, err = s.readTLS(bound, withSASL)
		if err != nil {
			return p, err
		}
	}
	ownName := map[string]string{s.InterBrokerListener: brokerMechanism, s.ControllerListener: quorumMechanism}[s.listener]
	if withSASL {
		p.SASL, err = s.readSASL(bound, ownName)
	} else if s.static[ownName] != "" {
		err = invalid(ownName, "is a security setting that would not be honoured, since the listener %s is %s: "+
			"give it SASL in %s, or remove the setting to run without", s.listener, protocol, protocolMapName)
	}
	return p, err
}

// placeholder is how Kafka's config.providers refer to a value that is kept elsewhere.
var placeholder = regexp.MustCompile(`\$\{\w+:[^}]*\}`)

// checkTargets refuses a per-listener setting that names an unknown listener or mechanism, because the
// listener that was meant would be left unprotected. It also refuses a config provider's placeholder,
// which would be taken literally and make a guessable password.
func (c *Config) checkTargets(listeners []string) error {
	var targets []string
	for _, listener := range listeners {
		targets = append(targets, strings.ToLower(listener))
		for _, mechanism := range mechanisms {
			targets = append(targets, strings.ToLower(listener+"."+mechanism))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.static)) {
		switch row, target := rowOf(name); {
		case target != "" && !slices.Contains(targets, target):
			return invalid(name, "is a security setting for %q, which is no listener of this node, or no mechanism "+
				"that Ottla has; in a variable's name, write __ for _ and ___ for -", truncate(target))
		case target != "" && !slices.Contains(listeners, strings.ToUpper(target)) && !appliesToMechanism(row.name):
			return invalid(name, "is a security setting of a whole listener: take the mechanism out of its name")
		case row.perListener && placeholder.MatchString(string(c.static[name])):
			return invalid(name, "refers to a config provider, which Ottla lacks: give the value itself, "+
				"in a private file or a variable")
		}
	}
	return nil
}

func appliesToMechanism(name string) bool {
	return strings.HasPrefix(name, "sasl.oauthbearer.") ||
		slices.Contains([]string{jaasName, validatorName, "connections.max.reauth.ms"}, name)
}

// checkHonoured refuses a TLS or SASL setting if none of the listeners that it applies to uses TLS or
// SASL. A node that is only a controller may share the brokers' file, so there it checks only the
// settings with a listener's prefix.
func (c *Config) checkHonoured() error {
	for _, name := range slices.Sorted(maps.Keys(c.static)) {
		row, target := rowOf(name)
		if !c.IsBroker && target == "" || !row.perListener || row.hidden || c.static[name] == row.def || c.static[name] == "" {
			continue
		}
		feature, applies, honoured := "SASL", false, false
		if slices.Contains(tlsRows, row) {
			feature = "TLS"
		}
		for listener, p := range c.protections {
			if target == "" || strings.HasPrefix(target+".", strings.ToLower(listener)+".") {
				applies = true
				honoured = honoured || feature == "TLS" && p.TLS != nil || feature == "SASL" && p.SASL != nil
			}
		}
		if applies && !honoured {
			return invalid(name, "is a security setting that would not be honoured, since no listener that it applies "+
				"to uses %s: see %s, or remove it to run without", feature, protocolMapName)
		}
	}
	return nil
}

// protectionWarnings returns warnings for security settings that are valid but probably a mistake.
func (c *Config) protectionWarnings() (warnings []string) {
	for _, l := range c.Listeners {
		s, p := scope{Config: c, listener: l.Name}, c.protections[l.Name]
		if v, givenAs := s.lookUp(clientAuthName); p.TLS != nil && p.SASL != nil && v != "none" && givenAs == clientAuthName {
			warnings = append(warnings, "as in Kafka, "+clientAuthName+" does not apply to the SASL_SSL listener "+l.Name+
				": set "+s.prefix()+clientAuthName+" to ask for certificates there")
		}
	}
	return warnings
}
