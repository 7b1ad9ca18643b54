package config

import (
	"slices"
	"strings"
)

// refuseSecurity refuses a security setting that Ottla does not implement. If the node started anyway,
// its operator would believe that the cluster is protected when it is not. The error never shows the
// value, which may be a secret.
func refuseSecurity(name, text string) error {
	if slices.ContainsFunc(accessRows, func(s *setting) bool { return s.name == name }) {
		return nil
	}
	feature := securityFeature(name)
	if row, _ := rowOf(name); row != nil || feature == "" || asksForNothing(name, strings.ToLower(strings.TrimSpace(text))) {
		return nil
	}
	return invalid(name, "is a security setting that would not be honoured, since Ottla has no %s: "+
		"remove it to run without", feature)
}

// securityFeature returns the words that complete "Ottla has no ..." for a setting, or "" if the
// setting is not about security.
func securityFeature(name string) string {
	// Dots on both sides also match the per-listener form, listener.name.NAME.ssl.key.password.
	dotted := "." + strings.NewReplacer("_", ".", "-", ".").Replace(strings.ToLower(name)) + "."
	within := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool {
			return strings.Contains(dotted, "."+part+".")
		})
	}
	switch {
	case strings.HasPrefix(name, "zookeeper."), strings.HasPrefix(name, "password.encoder."):
		return "" // these protect data in ZooKeeper, which Ottla does not use
	case within("kerberos", "gssapi"):
		return "Kerberos"
	case within("delegation.token"):
		return "delegation tokens"
	case within("ssl", "tls", "sasl", "jaas", "principal.builder", "security") && within("class", "provider", "providers"):
		return "way to run Java classes"
	case within("ssl", "tls", "sasl", "jaas", "max.reauth", "client.users", "password", "passwords", "keystore", "truststore"):
		return "such setting"
	case within("authorizer", "super.users", "acl"):
		return "such access control"
	case within("policy.class.name", "client.quota.callback.class"):
		return "policy plug-ins"
	case within("security"):
		return "such setting"
	}
	return ""
}

// misspeltSecurity returns the security setting that is within two edits of an unknown name, or "".
func misspeltSecurity(name string) string {
	const maxTypos = 2
	if truncate(name) != name {
		return ""
	}
	names := []string{protocolMapName, "authorizer.class.name", "super.users", "allow.everyone.if.no.acl.found"}
	for _, s := range slices.Concat(tlsRows, saslRows) {
		names = append(names, s.name)
	}
	if i := slices.IndexFunc(names, func(meant string) bool { return editDistance(name, meant) <= maxTypos }); i >= 0 {
		return names[i]
	}
	return ""
}

// asksForNothing reports whether the value of a security setting turns nothing on.
func asksForNothing(name, text string) bool {
	return text == "" || name == "security.protocol" && text == "plaintext"
}
