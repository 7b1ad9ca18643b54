package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/viper"
	"go.yaml.in/yaml/v3"
)

// This file reads YAML, JSON and TOML with viper. In those formats a name may be split at its dots into
// nested tables, and a list may be written as a list.

const (
	// keyDelimiter separates the levels of viper's keys. It cannot be a dot: viper would then treat
	// log.dir as a table that holds log.dir.failure.timeout.ms, and the two could not both be set.
	keyDelimiter = "\x00"

	// These bound a file's nesting, and the size of its names and values once the nesting and the YAML
	// aliases are expanded.
	maxDepth        = 16
	maxExpandedSize = 4 * maxFileSize
)

// parseNested adds the settings of a YAML, JSON or TOML file, sorted by name. They have no line
// numbers.
func (d *document) parseNested(format, text string) error {
	v := viper.NewWithOptions(viper.KeyDelimiter(keyDelimiter),
		viper.WithDecoderRegistry(decoder(format)))
	v.SetConfigType(format)
	if err := v.ReadConfig(strings.NewReader(text)); err != nil {
		return d.errorf(0, "%s", strings.TrimPrefix(err.Error(), "While parsing config: "))
	}
	seen := map[string]string{}
	for _, key := range slices.Sorted(slices.Values(v.AllKeys())) {
		name := strings.ReplaceAll(key, keyDelimiter, ".")
		text, ok := textOf(v.Get(key))
		if !ok {
			return d.errorf(0, "each item of %q must be a plain value", truncate(name))
		}
		if earlier, repeated := seen[name]; repeated && earlier != text {
			return d.errorf(0, "%q is set twice, nested in different ways: remove one", truncate(name))
		}
		seen[name] = text
		if err := d.add(0, name, text); err != nil {
			return err
		}
	}
	return nil
}

// textOf writes a value as a properties file would. It fails for a list of lists or of tables.
func textOf(value any) (text string, ok bool) {
	list, isList := value.([]any)
	if !isList {
		list = []any{value}
	}
	items := make([]string, len(list))
	for i, item := range list {
		switch item.(type) {
		case []any, map[string]any:
			return "", false
		case nil:
		default:
			items[i] = fmt.Sprint(item)
		}
	}
	return strings.Join(items, ","), true
}

// A decoder decodes one format for viper. It uses the same libraries as viper's own decoders, but with
// other options. Viper's would round a large number in JSON, and read 010 in YAML as 8.
type decoder string

// Decoder implements [viper.DecoderRegistry].
func (d decoder) Decoder(string) (viper.Decoder, error) { return d, nil }

// Decode implements [viper.Decoder].
func (d decoder) Decode(data []byte, settings map[string]any) error {
	decode := map[decoder]func([]byte, map[string]any) error{
		"yaml": decodeYAML, "json": decodeJSON, "toml": decodeTOML,
	}[d]
	if err := decode(data, settings); err != nil {
		return fmt.Errorf("this is not valid %s: %w", strings.ToUpper(string(d)), err)
	}
	if remainingSize(settings, 0, 0, maxExpandedSize) < 0 {
		return errors.New("this is nested or repeated too much for a settings file")
	}
	return checkCase(settings, "")
}

// checkCase refuses two keys of one table that differ only in case. Viper ignores case, and would keep
// one of the two at random.
func checkCase(table map[string]any, prefix string) error {
	seen := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(table)) {
		if other, repeated := seen[strings.ToLower(key)]; repeated {
			return fmt.Errorf("%q and %q are one name, since case does not matter: join them, or remove one",
				truncate(prefix+other), truncate(prefix+key))
		}
		seen[strings.ToLower(key)] = key
		if inner, isTable := table[key].(map[string]any); isTable {
			if err := checkCase(inner, prefix+key+"."); err != nil {
				return err
			}
		}
	}
	return nil
}

// remainingSize subtracts the expanded size of value from size. nameLength is the length of the value's
// full name. The result is negative if the value is too large or nested too deeply.
func remainingSize(value any, depth, nameLength, size int) int {
	if size < 0 || depth > maxDepth {
		return -1
	}
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			size = remainingSize(inner, depth+1, nameLength+len(key)+1, size)
		}
	case []any:
		for _, item := range value {
			size = remainingSize(item, depth+1, 1, size)
		}
	case map[any]any: // a YAML table with a null key, which cannot name a setting
		return -1
	case string:
		size -= len(value)
	}
	return size - nameLength
}

var errNotByName = errors.New("expected settings by name, such as num.partitions")

func decodeYAML(data []byte, settings map[string]any) error {
	documents, found := yaml.NewDecoder(bytes.NewReader(data)), false
	for {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return withoutQuotations(err)
		}
		switch root := document.Content[0]; {
		case root.Tag == "!!null":
			continue
		case root.Kind != yaml.MappingNode:
			return errNotByName
		case found:
			return fmt.Errorf("line %d: a second document starts here: remove the ---", document.Line)
		}
		found = true
		keepAsWritten(&document)
		if err := document.Decode(&settings); err != nil {
			return withoutQuotations(err)
		}
	}
}

// keepAsWritten makes every value a string, so that a password such as 007 or 1e3 stays what it is.
func keepAsWritten(n *yaml.Node) {
	if n.Kind == yaml.ScalarNode && n.Tag != "!!null" && n.Tag != "!!merge" {
		n.Tag = "!!str"
	}
	for _, inner := range n.Content {
		keepAsWritten(inner)
	}
}

func decodeJSON(data []byte, settings map[string]any) error {
	// Unlike a Decoder, Unmarshal refuses what follows the first value.
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage))); ok {
		return fmt.Errorf("line %d: %w", lineBefore(data, syntax.Offset), syntax)
	}
	values, tokens := json.NewDecoder(bytes.NewReader(data)), json.NewDecoder(bytes.NewReader(data))
	values.UseNumber()
	tokens.UseNumber()
	if err := values.Decode(&settings); err != nil {
		return errNotByName
	}
	if err := checkJSONKeys(tokens); err != nil {
		return fmt.Errorf("line %d: %w", lineBefore(data, tokens.InputOffset()), err)
	}
	return nil
}

// lineBefore returns the line of the byte that ends at offset.
func lineBefore(data []byte, offset int64) int {
	return 1 + bytes.Count(data[:max(0, offset-1)], []byte("\n"))
}

// checkJSONKeys reads the tokens of one value, and fails if an object in it repeats a key. Package json
// silently keeps the last value, and has no option to refuse.
func checkJSONKeys(tokens *json.Decoder) error {
	first, err := tokens.Token()
	if _, opens := first.(json.Delim); !opens {
		return err
	}
	seen := map[json.Token]bool{}
	for tokens.More() {
		if first == json.Delim('{') {
			key, err := tokens.Token()
			if err != nil {
				return err
			}
			if seen[key] {
				return repeatedKey(fmt.Sprint(key))
			}
			seen[key] = true
		}
		if err := checkJSONKeys(tokens); err != nil {
			return err
		}
	}
	_, err = tokens.Token()
	return err
}

func repeatedKey(key string) error {
	return fmt.Errorf("the key %q is given twice: join the two, or remove one", truncate(key))
}

func decodeTOML(data []byte, settings map[string]any) error {
	err := toml.Unmarshal(data, &settings)
	if err == nil {
		return nil
	}
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		return fmt.Errorf("line %d: %w", line, withoutQuotations(err))
	}
	return withoutQuotations(err)
}

var (
	libraryPrefix = regexp.MustCompile(`^(yaml|toml): (unmarshal errors:\s*)?`)
	// yamlRepeat matches the one error that quotes a key and not a value, and so is safe to show.
	yamlRepeat = regexp.MustCompile(`^(line \d+): mapping key "(.*)" already defined at line \d+$`)
	// quotation matches from the first quotation mark to the last, because the quoted text may itself
	// contain some.
	quotation = regexp.MustCompile("['\"`](.*['\"`]|.*)")
)

// withoutQuotations leaves out of a parser's error what it quotes from the file, which may be a secret.
func withoutQuotations(err error) error {
	first, _, _ := strings.Cut(libraryPrefix.ReplaceAllString(err.Error(), ""), "\n")
	if m := yamlRepeat.FindStringSubmatch(first); m != nil {
		return fmt.Errorf("%s: %w", m[1], repeatedKey(m[2]))
	}
	return errors.New(quoteIfNeeded(quotation.ReplaceAllString(first, "...")))
}
