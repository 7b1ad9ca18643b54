package config

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	hostCheckName = "ssl.endpoint.identification.algorithm"
	// secretsDir is where the Apache and Confluent images look for stores and their passwords.
	secretsDir = "/etc/kafka/secrets"
)

var (
	// notASetting matches the variables that start with KAFKA_ but are not settings. They are for the
	// JVM or for the scripts in Kafka's container images, or Kubernetes adds them for a Service named
	// kafka.
	notASetting = regexp.MustCompile(`^KAFKA_(` +
		`VERSION|HOME|DEBUG|ENABLE_KRAFT|SKIP_KRAFT_STORAGE_INIT|CLIENT_LISTENER_NAME|` +
		`(\w+_)?OPTS|JMX_?\w*|(TOOLS_)?LOG4J\w*|` +
		`(\w+_)?(PORT|PORT_\d+_(TCP|UDP|SCTP)\w*|SERVICE_HOST|SERVICE_PORT\w*))$`)

	// readByName matches the variables that do not map to one setting. The code that needs them reads
	// them by name.
	readByName = regexp.MustCompile(`^KAFKA_(CREATE_TOPICS_SEPARATOR|ADVERTISED_HOST_NAME|MOUNTED_CONF_DIR|` +
		`(CLIENT_(USERS|PASSWORDS)|(INTER_BROKER|CONTROLLER)_(USER|PASSWORD)|CERTIFICATE_PASSWORD)(_FILE)?)$`)

	listenerClientAuth = regexp.MustCompile(`^KAFKA_TLS_(\w+)_CLIENT_AUTH$`)
	directoryID        = regexp.MustCompile(`(:\d+):[\w-]+\s*(,|$)`)
)

// imageNames maps the variables of Kafka's container images whose names do not follow the usual rule to
// their settings.
var imageNames = map[string]string{
	"CLUSTER_ID":          "cluster.id",
	"KAFKA_CREATE_TOPICS": createTopicsName,

	// Apache and Confluent
	"KAFKA_SSL_KEYSTORE_FILENAME":      keystoreName,
	"KAFKA_SSL_TRUSTSTORE_FILENAME":    truststoreName,
	"KAFKA_SSL_KEY_CREDENTIALS":        "ssl.key.password",
	"KAFKA_SSL_KEYSTORE_CREDENTIALS":   "ssl.keystore.password",
	"KAFKA_SSL_TRUSTSTORE_CREDENTIALS": "ssl.truststore.password",

	// Bitnami
	"KAFKA_KRAFT_CLUSTER_ID":    "cluster.id",
	"KAFKA_INITIAL_CONTROLLERS": votersName,
	"KAFKA_TLS_TYPE":            keystoreTypeName,
	"KAFKA_TLS_CLIENT_AUTH":     clientAuthName,
	"KAFKA_TLS_TRUSTSTORE_FILE": truststoreName,
}

// settingOf returns the setting that an environment variable sets, or "".
func settingOf(variable string) string {
	if name, ok := imageNames[variable]; ok {
		return name
	}
	name, found := strings.CutPrefix(variable, "KAFKA_")
	if !found || notASetting.MatchString(variable) || readByName.MatchString(variable) {
		return ""
	}
	if m := listenerClientAuth.FindStringSubmatch(variable); m != nil {
		return scope{listener: m[1]}.prefix() + clientAuthName
	}
	name = strings.TrimPrefix(name, "CFG_") // Bitnami's spelling
	name = strings.NewReplacer("___", "-", "__", "_", "_", ".").Replace(strings.ToLower(name))

	// Bitnami's image has no escapes for - and _. It recognizes the common names that contain them, and
	// so does this code.
	name = strings.Replace(name, ".scram.sha.", ".scram-sha-", 1)
	meant := strings.NewReplacer(listenerPrefix+"sasl.ssl.", listenerPrefix+"sasl_ssl.",
		listenerPrefix+"sasl.plaintext.", listenerPrefix+"sasl_plaintext.").Replace(name)
	if row, _ := rowOf(meant); row != nil {
		return meant
	}
	return name
}

func getenv(variable string) string { return unquote(os.Getenv(variable)) }

// valueOf converts the text of a variable to the value of its setting. For some variables that means
// reading a file.
func valueOf(variable, text string) (string, error) {
	text = unquote(text)
	switch variable {
	case "KAFKA_SSL_KEYSTORE_FILENAME", "KAFKA_SSL_TRUSTSTORE_FILENAME":
		return secretPath(text), nil
	case "KAFKA_SSL_KEY_CREDENTIALS", "KAFKA_SSL_KEYSTORE_CREDENTIALS", "KAFKA_SSL_TRUSTSTORE_CREDENTIALS":
		return readSecret(variable, secretPath(text))
	case "KAFKA_INITIAL_CONTROLLERS":
		return directoryID.ReplaceAllString(text, "$1$2"), nil
	case "KAFKA_CREATE_TOPICS":
		text = strings.ReplaceAll(text, cmp.Or(getenv("KAFKA_CREATE_TOPICS_SEPARATOR"), ","), ",")
		return strings.Join(strings.Fields(text), ","), nil
	}
	return text, nil
}

func secretPath(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(secretsDir, name)
}

// readSecret returns the content of a file that holds a secret. Its error leaves out the path, because
// people sometimes set the variable to the password itself.
func readSecret(variable, path string) (string, error) {
	text, err := readText(path)
	if err != nil {
		return "", fmt.Errorf("%s must name a file that holds the secret: %w", variable, err)
	}
	return strings.TrimSpace(text), nil
}

func (l *loader) addEnvironment() error {
	seen := map[string]assignment{}
	for _, pair := range slices.Sorted(slices.Values(os.Environ())) {
		variable, text, _ := strings.Cut(pair, "=")
		name := settingOf(variable)
		// Docker Compose turns an undefined ${VARIABLE} into an empty value, so an empty variable
		// counts as unset. The exception is ssl.endpoint.identification.algorithm, for which empty has
		// a meaning.
		if name == "" || text == "" && !strings.HasSuffix(name, hostCheckName) {
			continue
		}
		text, err := valueOf(variable, text)
		if err != nil {
			return err
		}
		origin := quoteIfNeeded(variable)
		if other, ok := seen[name]; ok && other.text != text {
			return invalid(name, "has different values in %s and %s: keep one", other.origin, origin)
		}
		seen[name] = assignment{name, text, origin}
		l.set(name, text, origin)
	}
	// Compose files for the wurstmeister/kafka image often set this variable instead of
	// advertised.listeners.
	if host := getenv("KAFKA_ADVERTISED_HOST_NAME"); host != "" && !l.has(advertisedName) {
		const origin = "KAFKA_ADVERTISED_HOST_NAME"
		l.set(advertisedName, plaintext+"://"+host+":"+cmp.Or(getenv("KAFKA_ADVERTISED_PORT"), "9092"), origin)
		l.setDefault(listenersName, plaintext+"://:9092", origin)
	}
	return nil
}
