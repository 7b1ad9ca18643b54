package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"go.yaml.in/yaml/v3"
)

// YAML, JSON and TOML may nest a name at its dots, and write a list as a list. Each is read into
// a yaml.Node, which keeps values as the text that the user wrote.

// These bound the work on a YAML file whose aliases multiply or loop.
const (
	maxDepth = 16
	maxNodes = 100_000
)

var yamlProblem = regexp.MustCompile(`^yaml: (?:line (\d+): )?([^'"\x60\n]*)`)

func (d *document) parseYAML(text string) error {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	budget := maxNodes
	for {
		var root yaml.Node
		if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			// The message stops short of anything that it quotes from the file.
			m := append(yamlProblem.FindStringSubmatch(err.Error()), "", "", "")
			line, _ := strconv.Atoi(m[1])
			return d.errorf(cmp.Or(line, yamlLine(text, err)), "this is not valid YAML: %s", strings.TrimSpace(m[2]))
		}
		if err := d.flatten(root.Content[0], nil, &budget); err != nil {
			return err
		}
	}
}

// yamlLine finds the line of an error that names none, as also those on the first line do.
func yamlLine(text string, err error) int {
	at := 0
	if _, anchor, found := strings.Cut(err.Error(), "unknown anchor '"); found {
		at = strings.Index(text, "*"+strings.TrimSuffix(anchor, "' referenced"))
	} else if strings.Contains(err.Error(), "control characters") {
		at = strings.IndexFunc(text, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) })
	}
	return 1 + strings.Count(text[:max(at, 0)], "\n")
}

func (d *document) flatten(n *yaml.Node, path []string, budget *int) error {
	name := strings.Join(path, ".")
	if *budget -= 1 + len(n.Content) + len(name)/16; *budget < 0 || len(path) > maxDepth {
		return d.errorf(n.Line, "this is nested or repeated too much for a settings file")
	}
	switch {
	case n.Kind == yaml.AliasNode:
		return d.flatten(n.Alias, path, budget)
	case n.Kind == yaml.MappingNode:
		for pair := range slices.Chunk(n.Content, 2) {
			inner := append(slices.Clone(path), pair[0].Value)
			if pair[0].Tag == "!!merge" {
				inner = path
			}
			if err := d.flatten(pair[1], inner, budget); err != nil {
				return err
			}
		}
	case n.Tag == "!!null":
		if len(path) > 0 { // else an empty document
			d.add(n.Line, name, "")
		}
	case len(path) == 0:
		return d.errorf(n.Line, "expected settings by name, such as num.partitions: 3")
	case n.Kind == yaml.SequenceNode:
		items := make([]string, len(n.Content))
		for i, item := range n.Content {
			if item.Kind == yaml.AliasNode {
				item = item.Alias
			}
			if items[i] = item.Value; item.Kind != yaml.ScalarNode {
				return d.errorf(item.Line, "each item of %q must be a plain value", clip(name))
			}
			*budget -= len(item.Value) / 16
		}
		if *budget < 0 {
			return d.errorf(n.Line, "this list is too long for a settings file")
		}
		d.add(n.Line, name, strings.Join(items, ","))
	default:
		d.add(n.Line, name, n.Value)
	}
	return nil
}

func (d *document) parseJSON(text string) error {
	lineAt := func(offset int64) int { return 1 + strings.Count(text[:offset], "\n") }
	var whole json.RawMessage
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), &whole)); ok {
		return d.errorf(lineAt(max(0, syntax.Offset-1)), "this is not valid JSON: %v", syntax)
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	line, counted := 1, int64(0)
	var next func() *yaml.Node
	next = func() *yaml.Node {
		token, _ := decoder.Token() // the text is valid
		line += strings.Count(text[counted:decoder.InputOffset()], "\n")
		counted = decoder.InputOffset()
		n := &yaml.Node{Kind: yaml.ScalarNode, Line: line}
		switch token {
		case nil:
			n.Tag = "!!null"
		case json.Delim('{'), json.Delim('['):
			if n.Kind = yaml.MappingNode; token == json.Delim('[') {
				n.Kind = yaml.SequenceNode
			}
			for decoder.More() {
				n.Content = append(n.Content, next())
			}
			next() // the closing bracket
		default:
			n.Value = fmt.Sprint(token)
		}
		return n
	}
	return d.flatten(next(), nil, new(maxNodes))
}

func (d *document) parseTOML(text string) error {
	lines, line := tomlLines(text)
	var tables map[string]any
	if err := toml.Unmarshal([]byte(text), &tables); err != nil {
		if decodeErr, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ = decodeErr.Position()
		}
		// The message stops short of anything that it quotes from the file.
		problem, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "toml: "), `"`)
		return d.errorf(line, "this is not valid TOML: %s", plain(problem))
	}
	return d.flatten(tomlNode(tables, "", 0, lines), nil, new(maxNodes))
}

// tomlLines returns the line of each key, by its full name after a dot, and the first line that
// repeats a key. The decoder tells neither.
func tomlLines(text string) (lines map[string]int, repeat int) {
	var parser unstable.Parser
	parser.Reset([]byte(text))
	lines = map[string]int{}
	table, line, counted := "", 1, uint32(0)
	for parser.NextExpression() {
		expression, name := parser.Expression(), ""
		if expression.Kind == unstable.KeyValue {
			name = table
		}
		for key := expression.Key(); key.Next(); {
			name = clip(name + "." + string(key.Node().Data))
			line += strings.Count(text[counted:key.Node().Raw.Offset], "\n")
			counted = key.Node().Raw.Offset
		}
		if expression.Kind != unstable.KeyValue {
			table = name
		}
		if lines[name] != 0 && repeat == 0 {
			repeat = line
		}
		lines[name] = line
	}
	return lines, repeat
}

// tomlNode gives what has no line of its own that of the table or list that it is in.
func tomlNode(v any, name string, line int, lines map[string]int) *yaml.Node {
	n := &yaml.Node{Line: cmp.Or(lines[name], line)}
	switch v := v.(type) {
	case map[string]any:
		n.Kind = yaml.MappingNode
		for _, key := range slices.Sorted(maps.Keys(v)) {
			n.Content = append(n.Content, &yaml.Node{Value: key}, tomlNode(v[key], clip(name+"."+key), n.Line, lines))
		}
	case []any:
		n.Kind = yaml.SequenceNode
		for _, item := range v {
			n.Content = append(n.Content, tomlNode(item, name, n.Line, lines))
		}
	default:
		n.Kind, n.Value = yaml.ScalarNode, fmt.Sprint(v)
	}
	return n
}
