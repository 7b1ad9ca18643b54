package config

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// A loginModule is the one entry of a sasl.jaas.config.
type loginModule struct {
	class   string
	options map[string]string
}

const jaasValue = `"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s"'=;]+`

var (
	jaasHead   = regexp.MustCompile(`^\s*([\w.$]+)\s+(?i:required|requisite|sufficient|optional)\b`)
	jaasOption = regexp.MustCompile(`^\s*(` + jaasValue + `)\s*=\s*(` + jaasValue + `)`)
	jaasEscape = regexp.MustCompile(`\\(.)`)

	// errJAAS does not quote the text, which holds passwords.
	errJAAS = errors.New(`must be one login module, in the form CLASS required name="value" ... ;`)
)

func parseJAAS(text string) (loginModule, error) {
	module, rest, ok := cutLoginModule(text)
	if !ok || strings.TrimSpace(rest) != "" {
		return loginModule{}, errJAAS
	}
	return module, nil
}

// cutLoginModule reads the module at the start of text, up to its semicolon.
func cutLoginModule(text string) (module loginModule, rest string, ok bool) {
	head := jaasHead.FindStringSubmatch(text)
	if head == nil {
		return module, "", false
	}
	module = loginModule{class: head[1], options: map[string]string{}}
	for text = text[len(head[0]):]; ; {
		option := jaasOption.FindStringSubmatch(text)
		if option == nil {
			rest, ok = strings.CutPrefix(strings.TrimLeftFunc(text, unicode.IsSpace), ";")
			return module, rest, ok
		}
		module.options[unquoteJAAS(option[1])] = unquoteJAAS(option[2])
		text = text[len(option[0]):]
	}
}

// text is the module as a value of sasl.jaas.config.
func (m loginModule) text() string {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace
	words := []string{m.class, "required"}
	for _, name := range slices.Sorted(maps.Keys(m.options)) {
		words = append(words, `"`+escape(name)+`"="`+escape(m.options[name])+`"`)
	}
	return strings.Join(words, " ") + ";"
}

func unquoteJAAS(token string) string {
	if token[0] != '"' && token[0] != '\'' {
		return token
	}
	return jaasEscape.ReplaceAllString(token[1:len(token)-1], "$1")
}

// moduleOf returns the class name of Kafka's login module for a mechanism.
func moduleOf(mechanism string) string {
	switch mechanism {
	case Plain:
		return "org.apache.kafka.common.security.plain.PlainLoginModule"
	case OAuthBearer:
		return oauthPackage + "OAuthBearerLoginModule"
	}
	return "org.apache.kafka.common.security.scram.ScramLoginModule"
}
