package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"unicode"

	javaproperties "github.com/magiconair/properties"
	"golang.org/x/text/encoding"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileSize = 1 << 20

// A document collects the assignments of one file.
type document struct {
	path        string
	assignments []assignment
}

// at names a line of the file, or just the file if line is 0.
func (d *document) at(line int) string {
	if line == 0 {
		return quoteIfNeeded(d.path)
	}
	return fmt.Sprintf("%s:%d", quoteIfNeeded(d.path), line)
}

// add records one assignment. It refuses a name with an invisible character, which would look like a
// valid setting and yet be ignored as unknown.
func (d *document) add(line int, name, text string) error {
	for _, r := range name {
		if !unicode.IsPrint(r) {
			return d.errorf(line, "a name holds the invisible character %U: remove it", r)
		}
	}
	d.assignments = append(d.assignments, assignment{name, text, d.at(line)})
	return nil
}

// errorf returns an error for a line of the file. Never pass it a value from the file, which may be a
// secret.
func (d *document) errorf(line int, format string, args ...any) error {
	return fmt.Errorf("%s: %s", d.at(line), fmt.Sprintf(format, args...))
}

func readFile(path string) ([]assignment, error) {
	data, err := readBounded(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the settings file %s: %w", quoteIfNeeded(path), err)
	}
	return parseFile(path, data)
}

// readBounded reads at most one byte more than maxFileSize, which is enough to tell that a file is too
// large. Its error does not name the file.
func readBounded(path string) (data []byte, err error) {
	f, err := os.Open(path)
	if err == nil {
		defer f.Close()
		data, err = io.ReadAll(io.LimitReader(f, maxFileSize+1))
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return data, err
}

func readText(path string) (string, error) {
	data, err := readBounded(path)
	if err != nil {
		return "", err
	}
	return decodeText(data)
}

// parseFile chooses the format by the file's extension. Any unknown extension means a properties file.
func parseFile(path string, data []byte) ([]assignment, error) {
	d := &document{path: path}
	text, err := decodeText(data)
	if err != nil {
		return nil, d.errorf(0, "%v", err)
	}
	switch strings.ToLower(filepath.Ext(path)) {
	case ".yaml", ".yml":
		err = d.parseNested("yaml", text)
	case ".json":
		err = d.parseNested("json", text)
	case ".toml":
		err = d.parseNested("toml", text)
	default:
		err = d.parseProperties(text)
	}
	return d.assignments, err
}

// decodeText decodes UTF-8, or UTF-16 if the data starts with its byte order mark.
func decodeText(data []byte) (string, error) {
	if len(data) > maxFileSize {
		return "", errors.New("this is larger than 1 MiB, too large for a settings file")
	}
	text, _, err := transform.Bytes(
		transform.Chain(textunicode.BOMOverride(transform.Nop), encoding.UTF8Validator), data)
	if err != nil {
		return "", errors.New("this is not UTF-8 text: save it as UTF-8")
	}
	return string(text), nil
}

var (
	// lineEnd is how a line of a properties file or a JAAS file may end.
	lineEnd = regexp.MustCompile(`\r\n|\r|\n`)

	trailingComment = regexp.MustCompile(`\s+#.*$`)
	escapeSequence  = regexp.MustCompile(`\\(u[[:xdigit:]]{4}|.)`)
	startsSetting   = regexp.MustCompile(`^([\w.]+)\s*=`)
)

// parseProperties splits the file into logical lines, so that errors can give a line number, and has
// the library parse each one. Unlike Java, it allows spaces after the backslash that continues a line,
// and a comment after a value.
func (d *document) parseProperties(text string) error {
	var logical strings.Builder
	start := 0 // the number of the logical line's first line; 0 between logical lines
	for i, line := range append(lineEnd.Split(text, -1), "") {
		line = strings.TrimSpace(line)
		isComment := strings.HasPrefix(line, "#") || strings.HasPrefix(line, "!")
		if isComment || line == "" && start == 0 {
			continue
		}
		if start == 0 {
			start = i + 1
		} else if m := startsSetting.FindStringSubmatch(line); m != nil && isKnown(canonicalName(m[1])) {
			return d.errorf(start, "a backslash at the end joins the setting on line %d to this one: "+
				"remove it", i+1)
		}
		line = trailingComment.ReplaceAllString(line, "")
		if backslashes := len(line) - len(strings.TrimRight(line, `\`)); backslashes%2 == 1 {
			logical.WriteString(line[:len(line)-1])
			continue
		}
		if err := d.parseProperty(start, logical.String()+line); err != nil {
			return err
		}
		logical.Reset()
		start = 0
	}
	return nil
}

func (d *document) parseProperty(line int, text string) error {
	loader := javaproperties.Loader{Encoding: javaproperties.UTF8, DisableExpansion: true}
	parsed, err := loader.LoadBytes([]byte(text))
	if err != nil || parsed.Len() != 1 {
		return d.errorf(line, `expected name=value, with any backslash written as \\`)
	}
	name := parsed.Keys()[0]
	v, _ := parsed.Get(name)
	if !strings.ContainsAny(text, "=:") && (v == "" || !strings.Contains(name, ".")) {
		return d.errorf(line, "expected name=value, or # before a comment")
	}
	if strings.HasPrefix(name, "{") {
		return d.errorf(line, "expected name=value; a JSON file needs a name that ends in .json")
	}
	// Refuse a path such as C:\kafka\data, from which Java would silently drop the backslashes.
	if brokerSettings[canonicalName(name)] != nil {
		for _, escape := range escapeSequence.FindAllString(text, -1) {
			if len(escape) < len(`\u0000`) && !strings.Contains(`\:=#! ,"'`, escape[1:]) {
				return d.errorf(line, `a backslash starts an escape here: write \\ or / in a path`)
			}
		}
	}
	return d.add(line, strings.TrimSpace(name), v)
}
