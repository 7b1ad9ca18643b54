package config

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
)

const (
	jaasProperty = "java.security.auth.login.config"
	// serverSection is the section of a JAAS file that applies to every listener. A section
	// NAME.KafkaServer applies to the listener NAME only.
	serverSection = "kafkaserver"
)

var (
	jaasFileOption = regexp.MustCompile(`-D` + regexp.QuoteMeta(jaasProperty) + `==?(?:file:)?["']?([^\s"']+)`)
	// jaasComment also matches quoted values, so that a // inside a URL or a password is not taken for
	// a comment.
	jaasComment = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|//[^\n]*|/\*.*?\*/`)
	jaasOpening = regexp.MustCompile(`^\s*"?([\w.-]+)"?\s*\{`)
	jaasClosing = regexp.MustCompile(`^\s*\}\s*;?`)
)

// A jaasEntry is a login module, with the file and line that it came from.
type jaasEntry struct {
	loginModule
	origin string
}

// parseJAASFile returns the sections that are meant for a broker, by their names in lower case.
func parseJAASFile(path, text string) (map[string][]jaasEntry, error) {
	text = jaasComment.ReplaceAllStringFunc(lineEnd.ReplaceAllString(text, "\n"), func(match string) string {
		if match[0] != '/' {
			return match
		}
		return " " + strings.Repeat("\n", strings.Count(match, "\n"))
	})
	d, rest := document{path: path}, text
	line := func() int { return 1 + strings.Count(text[:len(text)-len(strings.TrimLeft(rest, " \t\n"))], "\n") }
	sections := map[string][]jaasEntry{}
	for strings.TrimSpace(rest) != "" {
		opening := jaasOpening.FindStringSubmatch(rest)
		if opening == nil {
			return nil, d.errorf(line(), "expected a section, such as KafkaServer { ... };")
		}
		name := strings.ToLower(opening[1])
		for rest = rest[len(opening[0]):]; !jaasClosing.MatchString(rest); {
			module, after, ok := cutLoginModule(rest)
			if !ok {
				return nil, d.errorf(line(), `expected CLASS required name="value" ... ; or the } that ends the section`)
			}
			if name == serverSection || strings.HasSuffix(name, "."+serverSection) {
				if problem := checkEntry(module, sections[name]); problem != "" {
					return nil, d.errorf(line(), "%s", problem)
				}
				sections[name] = append(sections[name], jaasEntry{module, d.at(line())})
			}
			rest = after
		}
		rest = rest[len(jaasClosing.FindString(rest)):]
	}
	return sections, nil
}

func checkEntry(module loginModule, earlier []jaasEntry) (problem string) {
	switch {
	case !slices.ContainsFunc(mechanisms, func(m string) bool { return moduleOf(m) == module.class }):
		return "Ottla cannot run this login module: it has Kafka's own for PLAIN, SCRAM and OAUTHBEARER"
	case slices.ContainsFunc(earlier, func(e jaasEntry) bool { return e.class == module.class }):
		return "the section already has this login module: join the two"
	case strings.Contains(module.text(), "${"):
		return "Ottla has no Java properties to fill in ${...} with: write the value itself"
	}
	return ""
}

// addJAASFile reads the JAAS file that -Djava.security.auth.login.config names in KAFKA_OPTS or
// EXTRA_ARGS, as users of the Apache and Confluent images set it.
func (l *loader) addJAASFile(o listenerLayout) error {
	var variable, path string
	for _, candidate := range []string{"KAFKA_OPTS", "EXTRA_ARGS"} {
		options := os.Getenv(candidate)
		if all := jaasFileOption.FindAllStringSubmatch(options, -1); all != nil {
			variable, path = candidate, all[len(all)-1][1]
			break
		} else if strings.Contains(options, jaasProperty) {
			return fmt.Errorf("%s must name the JAAS file as -D%s=PATH", candidate, jaasProperty)
		}
	}
	if path == "" {
		return nil
	}
	text, err := readText(path)
	if err != nil {
		return fmt.Errorf("cannot read the JAAS file %s, which %s names: %w", quoteIfNeeded(path), variable, err)
	}
	sections, err := parseJAASFile(path, text)
	if err != nil {
		return err
	}
	l.warnIfPublic(path)

	listeners := o.using("SASL")
	for _, name := range slices.Sorted(maps.Keys(sections)) {
		listener, isOwn := strings.CutSuffix(strings.ToUpper(name), "."+strings.ToUpper(serverSection))
		switch what := sections[name][0].origin + ": this login module"; {
		case isOwn && o.protocols[listener] != "" && !slices.Contains(listeners, listener):
			return unhonoured(what, "the listener "+listener+" does not use SASL")
		case o.IsBroker && len(listeners) == 0:
			return unhonoured(what, "no listener uses SASL")
		case o.IsBroker && isOwn && o.protocols[listener] == "":
			return unhonoured(what, "this node has no listener "+quoteIfNeeded(listener))
		}
	}
	for _, listener := range listeners {
		entries := sections[strings.ToLower(listener)+"."+serverSection]
		if entries == nil {
			entries = sections[serverSection]
		}
		for _, entry := range entries {
			for _, mechanism := range mechanisms {
				if moduleOf(mechanism) == entry.class {
					l.setDefault(scope{listener: listener, mechanism: mechanism}.prefix()+jaasName, entry.text(), entry.origin)
				}
			}
		}
	}
	return nil
}
