package config

import (
	"slices"
	"strings"
)

const (
	plaintext       = "PLAINTEXT"
	protocolMapName = "listener.security.protocol.map"
)

// refuseSecurity refuses a setting that asks for protection which Ottla does not give. Starting
// anyway would leave open a cluster that its operator believes to be closed. The error never
// shows the value, which may be a secret.
func refuseSecurity(name, text string) error {
	if slices.ContainsFunc(accessRows, func(s *setting) bool { return s.name == name }) {
		return nil
	}
	feature := securityFeature(name)
	if feature == "" || asksForNothing(name, strings.ToLower(strings.TrimSpace(text))) {
		return nil
	}
	return invalid(name, "is a security setting that would not be honoured, since Ottla has no %s: "+
		"remove it to run without", feature)
}

// securityFeature names what the setting is for, or returns "" if that is not security.
func securityFeature(name string) string {
	// Dots on both sides also match the per-listener form, listener.name.NAME.ssl.key.password.
	dotted := "." + strings.NewReplacer("_", ".", "-", ".").Replace(strings.ToLower(name)) + "."
	within := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool {
			return strings.Contains(dotted, "."+part+".")
		})
	}
	switch {
	case strings.HasPrefix(name, "zookeeper."):
		return "" // protects a connection that is never made
	case within("ssl", "tls"):
		return "TLS"
	case within("sasl", "jaas", "delegation.token", "principal.builder", "max.reauth",
		"client.users", "client.passwords"):
		return "authentication"
	case within("authorizer", "super.users", "acl"):
		return "such access control"
	case within("policy.class.name", "client.quota.callback.class"):
		return "policy plug-ins"
	case within("security") && name != protocolMapName:
		return "TLS or authentication"
	}
	return ""
}

func asksForNothing(name, text string) bool {
	if strings.HasSuffix(name, "ssl.client.auth") {
		return text == "" || text == "none"
	}
	switch name {
	case "security.inter.broker.protocol", "security.protocol":
		return text == "" || text == "plaintext"
	case "connections.max.reauth.ms":
		return text == "" || text == "0"
	}
	return text == ""
}

// checkProtocols makes sure that every listener in use is meant to be PLAINTEXT. The map may
// list others, as the one in Kafka's stock file does.
func (c *Config) checkProtocols() error {
	protocols := map[string]string{}
	for _, item := range splitList(strings.ToUpper(string(c.static[protocolMapName]))) {
		name, protocol, _ := strings.Cut(item, ":")
		name, protocol = strings.TrimSpace(name), strings.TrimSpace(protocol)
		if !slices.Contains([]string{plaintext, "SSL", "SASL_PLAINTEXT", "SASL_SSL"}, protocol) {
			return invalid(protocolMapName, "has %q, but each entry must be NAME:PROTOCOL, "+
				"such as INTERNAL:PLAINTEXT", clip(item))
		}
		if earlier, ok := protocols[name]; ok && earlier != protocol {
			return invalid(protocolMapName, "gives %q two protocols: keep one", clip(name))
		}
		protocols[name] = protocol
	}

	// A node that is only a broker binds no controller listener, but it connects to one.
	used := controllerNames(c.static[controllersName])
	for _, l := range c.Listeners {
		used = append(used, l.Name)
	}
	for _, name := range used {
		protocol, mapped := protocols[name]
		soundsSecure := strings.Contains(name, "SSL") || strings.Contains(name, "SASL") ||
			strings.Contains(name, "TLS")
		switch {
		case mapped && protocol != plaintext:
			return invalid(protocolMapName, "makes the listener %q %s, but Ottla has no TLS or "+
				"authentication: use PLAINTEXT to run without", clip(name), protocol)
		case !mapped && soundsSecure:
			return invalid(listenersName, "has the listener %q, but Ottla has no TLS or "+
				"authentication: use PLAINTEXT to run without", clip(name))
		case !mapped && len(protocols) > 0 && name != plaintext &&
			!slices.Contains(controllerNames(c.static[controllersName]), name):
			// Perhaps a misspelt entry that was meant to protect it.
			return invalid(protocolMapName, "has no entry for the listener %s: add %s:PLAINTEXT",
				name, name)
		}
	}
	return nil
}
