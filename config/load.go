package config

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/viper"
)

// Sources is what the command line says about a node's static settings. Any field may be empty.
type Sources struct {
	File      string
	Overrides []string // each name=value

	// The values of --listen, --data-dir and --metrics-listen. They override every other source.
	Listen, DataDir, MetricsListen string
}

// An assignment is one value that the user gave, and where it was given.
type assignment struct {
	name, text string
	origin     string // server.properties:3, KAFKA_NODE_ID or --override
}

// A loader merges the sources, and remembers where each value came from.
type loader struct {
	merged   *viper.Viper
	origins  map[string]string
	warnings []string
}

// Load merges the file, the environment and the command line into properties that [New] accepts. Each
// of those sources overrides the ones before it. Errors and warnings say where the setting came from.
// Unknown settings are left out of the result, so that New does not warn about them again.
func Load(from Sources) (properties map[string]string, warnings []string, err error) {
	l := &loader{
		merged:  viper.NewWithOptions(viper.KeyDelimiter(keyDelimiter)),
		origins: map[string]string{},
	}
	if err := l.addFile(from.File); err != nil {
		return nil, nil, err
	}
	if err := l.addEnvironment(); err != nil {
		return nil, nil, err
	}
	if err := l.addCommandLine(from); err != nil {
		return nil, nil, l.locate(err)
	}
	if err := l.addImageSecurity(); err != nil {
		return nil, nil, l.locate(err)
	}
	if l.has("zookeeper.connect") && !l.has(votersName) && !l.has(bootstrapName) {
		l.warnings = append(l.warnings, l.origins["zookeeper.connect"]+": Ottla does not use ZooKeeper, so this node is "+
			"a cluster by itself; to join others, set "+votersName)
	}

	properties = map[string]string{}
	for name := range l.origins {
		properties[name] = l.get(name)
	}
	if _, _, err := New(properties); err != nil {
		return nil, nil, l.locate(err)
	}
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		if !isKnown(name) {
			l.warnings = append(l.warnings, l.origins[name]+": "+unknownWarning(name))
			delete(properties, name)
		}
	}
	return properties, l.warnings, nil
}

func (l *loader) get(name string) string { return l.merged.GetString(name) }
func (l *loader) has(name string) bool   { return l.get(name) != "" }

func (l *loader) set(name, text, origin string) {
	l.merged.Set(name, text)
	l.origins[name] = origin
}

func (l *loader) setDefault(name, text, origin string) {
	if !l.has(name) {
		l.set(name, text, origin)
	}
}

// locate prefixes an error about a setting with where that setting was given.
func (l *loader) locate(err error) error {
	if blamed, ok := errors.AsType[*settingError](err); ok && l.origins[blamed.name] != "" {
		return fmt.Errorf("%s: %w", l.origins[blamed.name], err)
	}
	return err
}

func (l *loader) addFile(path string) error {
	if path == "" {
		return nil
	}
	assignments, err := readFile(path)
	if err != nil {
		return err
	}
	if len(assignments) == 0 {
		l.warnings = append(l.warnings, quoteIfNeeded(path)+" has no settings")
	}
	values, hasSecret := map[string]any{}, false
	for _, a := range assignments {
		name, text := canonicalName(a.name), unquote(a.text)
		// The last value wins, as in Kafka, because people append to Kafka's sample file.
		if earlier, ok := values[name]; ok && earlier != text {
			l.warnings = append(l.warnings, fmt.Sprintf("%s: %q replaces the value from %s",
				a.origin, truncate(name), l.origins[name]))
		}
		values[name], l.origins[name] = text, a.origin
		if row, _ := rowOf(name); row != nil && row.kind == password {
			hasSecret = true
		}
	}
	if hasSecret {
		l.warnIfPublic(path)
	}
	return l.merged.MergeConfigMap(values)
}

func (l *loader) warnIfPublic(path string) {
	if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o004 != 0 {
		l.warnings = append(l.warnings, quoteIfNeeded(path)+" holds secrets that every user of this machine can read: run chmod o-r on it")
	}
}

// ParseOverrides reads the values of --override. Of two for one name, the last wins.
func ParseOverrides(overrides []string) (map[string]string, error) {
	properties := map[string]string{}
	for i, override := range overrides {
		name, text, found := strings.Cut(override, "=")
		name = canonicalName(name)
		if !found || name == "" {
			// Identify the override by its number, because its text may hold a secret.
			return nil, fmt.Errorf("--override number %d is not of the form name=value", i+1)
		}
		properties[name] = unquote(text)
	}
	return properties, nil
}

func (l *loader) addCommandLine(from Sources) error {
	overrides, err := ParseOverrides(from.Overrides)
	if err != nil {
		return err
	}
	for name, text := range overrides {
		l.set(name, text, "--override")
	}
	if from.DataDir != "" {
		l.set("log.dirs", from.DataDir, "--data-dir")
	}
	if from.MetricsListen != "" {
		l.set(metricsName, from.MetricsListen, "--metrics-listen")
	}
	if strings.Contains(from.Listen, "://") {
		l.set(listenersName, from.Listen, "--listen")
	} else if from.Listen != "" {
		return l.moveClientListener(from.Listen)
	}
	return nil
}

// moveClientListener gives the first client listener another address and leaves the rest alone,
// so that --listen also works on top of a file that has a controller listener.
func (l *loader) moveClientListener(address string) error {
	host, port, err := splitAddress(address)
	if err != nil {
		return fmt.Errorf("--listen is %q, but %w", truncate(address), err)
	}
	listeners, err := parseListeners(listenersName, value(l.get(listenersName)))
	if err != nil {
		return err
	}
	advertised, err := parseListeners(advertisedName, value(l.get(advertisedName)))
	if err != nil {
		return err
	}
	controllers := controllerNames(value(l.get(controllersName)))
	i := slices.IndexFunc(listeners, func(l Listener) bool { return !slices.Contains(controllers, l.Name) })
	if i < 0 {
		listeners = slices.Insert(listeners, 0, Listener{Name: plaintext, Port: -1})
		i = 0
	}
	for j, a := range advertised {
		// Change the advertised port only if it was the bound one. A different port is a deliberate
		// mapping.
		if a.Name == listeners[i].Name && a.Port == listeners[i].Port {
			advertised[j].Port = port
			l.set(advertisedName, formatListeners(advertised), l.origins[advertisedName])
		}
	}
	listeners[i].Host, listeners[i].Port = host, port
	l.set(listenersName, formatListeners(listeners), "--listen")
	return nil
}

func canonicalName(name string) string { return strings.ToLower(unquote(name)) }

// unquote removes the quotes around a text, or around each item of a list. Properties files and
// Docker's env files keep quotes as part of the value, which is never what the user wants.
func unquote(text string) string {
	const quotes = "\"'“”‘’"
	text = strings.TrimSpace(text)
	strip := func(s string) (string, bool) {
		runes := []rune(s)
		last := len(runes) - 1
		if last < 1 || !strings.ContainsRune(quotes, runes[0]) || !strings.ContainsRune(quotes, runes[last]) {
			return s, false
		}
		return strings.TrimSpace(string(runes[1:last])), true
	}
	items := splitList(text)
	for i, item := range items {
		var quoted bool
		items[i], quoted = strip(item)
		if !quoted {
			text, _ = strip(text)
			return text
		}
	}
	return strings.Join(items, ",")
}
