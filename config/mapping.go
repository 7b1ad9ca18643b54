package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// MappingRules turn the subject of a certificate into a user's name (KIP-371).
type MappingRules []mappingRule

// A mappingRule without a pattern is DEFAULT.
type mappingRule struct {
	pattern  *regexp.Regexp
	template string
	letters  string // "L" or "U" to change their case
}

var (
	ruleSyntax = regexp.MustCompile(`^\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)`)
	// Java's replacements have $1, ${name}, and a backslash before any literal.
	replacementSyntax = regexp.MustCompile(`\\.|\$\d|\$\{\w+\}|\$`)
)

func parseMappingRules(text string) (MappingRules, error) {
	var rules MappingRules
	for len(rules) == 0 || strings.TrimSpace(text) != "" {
		parts := ruleSyntax.FindStringSubmatch(text)
		if parts == nil {
			return nil, errors.New("each rule must be DEFAULT or RULE:pattern/name/, with L or U after it if wanted")
		}
		text = text[len(parts[0]):]
		if !strings.Contains(parts[0], "RULE:") {
			rules = append(rules, mappingRule{})
			continue
		}
		// Compile the pattern by itself first, so that an unbalanced parenthesis cannot escape the
		// anchors.
		pattern, err := regexp.Compile(parts[1])
		if err == nil {
			pattern, err = regexp.Compile("^(?:" + parts[1] + ")$")
		}
		if err != nil {
			return nil, fmt.Errorf("has a pattern that is not RE2, which lacks look-around: %s", quoteIfNeeded(err.Error()))
		}
		rules = append(rules, mappingRule{pattern: pattern, template: template(parts[2], pattern), letters: parts[3]})
	}
	return rules, nil
}

// template translates a replacement from Java's syntax to Go's.
func template(replacement string, pattern *regexp.Regexp) string {
	return replacementSyntax.ReplaceAllStringFunc(replacement, func(token string) string {
		switch {
		case token[0] == '\\':
			return strings.ReplaceAll(token[1:], "$", "$$")
		case len(token) > 2:
			return token
		case len(token) == 2 && int(token[1]-'0') <= pattern.NumSubexp():
			return "${" + token[1:] + "}"
		}
		return "$" + token // no such group: keep the text literally, as Kafka does
	})
}

// Apply returns the name that the first matching rule gives, and reports whether there is one.
func (rules MappingRules) Apply(subject string) (string, bool) {
	for _, r := range rules {
		if r.pattern == nil {
			return subject, true
		}
		match := r.pattern.FindStringSubmatchIndex(subject)
		if match == nil {
			continue
		}
		name := string(r.pattern.ExpandString(nil, r.template, subject, match))
		switch r.letters {
		case "L":
			name = strings.ToLower(name)
		case "U":
			name = strings.ToUpper(name)
		}
		return name, true
	}
	return "", false
}
