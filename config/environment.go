package config

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
)

// notASetting matches the variables that start with KAFKA_ but are meant for something else: the
// JVM and the scripts of Kafka's images, or what Kubernetes adds for a Service named kafka.
var notASetting = regexp.MustCompile(`^KAFKA_(` +
	`VERSION|HOME|DEBUG|ENABLE_KRAFT|(\w+_)?OPTS|JMX_?\w*|(TOOLS_)?LOG4J\w*|` +
	`(\w+_)?(PORT|PORT_\d+_(TCP|UDP|SCTP)\w*|SERVICE_HOST|SERVICE_PORT\w*))$`)

// settingOf returns the setting that an environment variable sets, or "".
func settingOf(variable string) string {
	if variable == "CLUSTER_ID" || variable == "KAFKA_KRAFT_CLUSTER_ID" {
		return "cluster.id"
	}
	name, found := strings.CutPrefix(variable, "KAFKA_")
	if !found || notASetting.MatchString(variable) {
		return ""
	}
	name = strings.TrimPrefix(name, "CFG_") // Bitnami's spelling
	return strings.NewReplacer("___", "-", "__", "_", "_", ".").Replace(strings.ToLower(name))
}

func (l *loader) addEnvironment() error {
	if strings.Contains(os.Getenv("KAFKA_OPTS"), "java.security.auth.login.config") {
		return errors.New("KAFKA_OPTS names a JAAS file that would not be honoured, since Ottla " +
			"reads no such files: move its entries to sasl.jaas.config")
	}
	seen := map[string]assignment{}
	for _, pair := range slices.Sorted(slices.Values(os.Environ())) {
		variable, text, _ := strings.Cut(pair, "=")
		name := settingOf(variable)
		if name == "" || text == "" { // Compose makes an undefined ${VARIABLE} empty
			continue
		}
		origin := plain(variable)
		if other, ok := seen[name]; ok && other.text != text {
			return invalid(name, "has different values in %s and %s: keep one", other.origin, origin)
		}
		seen[name], l.origins[name] = assignment{name, text, origin}, origin
		if err := l.merged.BindEnv(name, variable); err != nil {
			return err
		}
	}
	return nil
}
