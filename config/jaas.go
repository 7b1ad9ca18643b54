package config

import (
	"errors"
	"regexp"
	"strings"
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

	// The text is never quoted, since it holds passwords.
	errJAAS = errors.New(`must be one login module, in the form CLASS required name="value" ... ;`)
)

func parseJAAS(text string) (loginModule, error) {
	head := jaasHead.FindStringSubmatch(text)
	if head == nil {
		return loginModule{}, errJAAS
	}
	module := loginModule{class: head[1], options: map[string]string{}}
	for text = text[len(head[0]):]; strings.TrimSpace(text) != ";"; {
		option := jaasOption.FindStringSubmatch(text)
		if option == nil {
			return loginModule{}, errJAAS
		}
		module.options[unquoteJAAS(option[1])] = unquoteJAAS(option[2])
		text = text[len(option[0]):]
	}
	return module, nil
}

func unquoteJAAS(token string) string {
	if token[0] != '"' && token[0] != '\'' {
		return token
	}
	return jaasEscape.ReplaceAllString(token[1:len(token)-1], "$1")
}

// moduleOf returns the class of Kafka's that stands for a mechanism.
func moduleOf(mechanism string) string {
	switch mechanism {
	case Plain:
		return "org.apache.kafka.common.security.plain.PlainLoginModule"
	case OAuthBearer:
		return oauthPackage + "OAuthBearerLoginModule"
	}
	return "org.apache.kafka.common.security.scram.ScramLoginModule"
}
