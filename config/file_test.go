package config

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestFilesMeanTheSameHoweverTheyAreSaved(t *testing.T) {
	setEnvironment(t, "")
	const (
		want  = "listeners=A://:1,B://:2 log.retention.ms=9223372036854775807 broker.rack=zürich"
		ms    = "log.retention.ms=9223372036854775807\n"
		rack  = "broker.rack=zürich\n"
		clean = "listeners=A://:1,B://:2\n" + ms + rack
	)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, content := range map[string]string{
		"bom.properties":   "\ufeff" + clean,
		"utf16.properties": utf16,
		"crlf.properties":  strings.ReplaceAll(clean, "\n", "\r\n"),
		"cr.properties":    strings.ReplaceAll(clean, "\n", "\r"),
		"spaces.conf":      strings.NewReplacer("\n", " \t\n\n  ", "=", "\u00a0= ").Replace(clean),
		"colons":           strings.ReplaceAll(clean, "=", ": "),
		"comments":         "# a\\\n! b\n" + strings.ReplaceAll(clean, "\n", " # c\\\n"),
		"continued":        ms + rack + "listeners=\\\n  A://:1,\\  \r\n#  C://:3,\\\n  B://:2\\",
		"stored-by-java":   ms + `listeners=A\://\:1,B\://\:2` + "\nbroker.rack=z\\u00FCrich",
		"upper":            strings.Replace(clean, "listeners", "LISTENERS", 1),
		"quoted":           strings.NewReplacer("\n", "\"\n", "=", "=\"").Replace(clean),
		"quoted-items":     ms + "broker.rack=“zürich”\nlisteners='A://:1', 'B://:2'",
		"flat.YML":         "---\n" + strings.ReplaceAll(clean, "=", ": ") + "---\n",
		"nested.yaml": "listeners:\n- A://:1\n- B://:2\nlog:\n  <<: {retention.ms: 9223372036854775807}\n" +
			"broker: {rack: zürich}",
		"a.json": "\ufeff{\t\"listeners\": [\"A:\\/\\/:1\", \"B://:2\"], \"broker.rack\": \"z\\u00fcrich\",\r\n" +
			`"log": {"retention": {"ms": 9223372036854775807}}}`,
		"a.toml": "listeners = ['A://:1', 'B://:2']\n\"broker.rack\" = 'zürich'\n" +
			"[log]\nretention.ms = 9_223_372_036_854_775_807",
	} {
		t.Run(name, func(t *testing.T) { wantLoaded(t, Sources{File: writeFile(t, name, content)}, want) })
	}
}

// savedForms returns the ways in which editors and people save the same text.
func savedForms(clean string, names ...string) map[string]string {
	utf16 := func(order unicode.Endianness) string {
		encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
		return encoded
	}
	upper := clean
	for _, name := range names {
		upper = strings.ReplaceAll(upper, name, strings.ToUpper(name))
	}
	return map[string]string{
		"clean": clean, "byte order mark": "\ufeff" + clean, "upper case": upper,
		"UTF-16LE": utf16(unicode.LittleEndian), "UTF-16BE": utf16(unicode.BigEndian),
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"trailing spaces": strings.ReplaceAll(clean, "\n", "  \n"),
		"no last newline": strings.TrimSuffix(clean, "\n"),
	}
}

// Each sample has a list that continues on a second line, and a number in quotes on line 4.
func TestEveryFormatMeansTheSameAndNamesABadSettingInEveryForm(t *testing.T) {
	setEnvironment(t, "")
	for file, clean := range map[string]string{
		"f.properties": "listeners = A://:1,\\\n  B://:2\nbroker.rack = zürich\nnum.partitions = \"7\"\n",
		"f.yaml":       "listeners: A://:1,\n  B://:2\nbroker.rack: zürich\nnum.partitions: \"7\"\n",
		"f.toml":       "listeners = ['A://:1',\n  'B://:2']\nbroker.rack = 'zürich'\nnum.partitions = \"7\"\n",
		"f.json":       "{\"listeners\": [\"A://:1\",\n  \"B://:2\"],\n\"broker.rack\": \"zürich\",\n\"num.partitions\": \"7\"}\n",
	} {
		broken := savedForms(strings.Replace(clean, "7", "x", 1), "listeners", "num.partitions")
		for form, content := range savedForms(clean, "listeners", "num.partitions") {
			if file == "f.toml" && form == "CR" {
				continue // TOML has no such line end
			}
			t.Run(file+"/"+form, func(t *testing.T) {
				got, warnings, err := Load(Sources{File: writeFile(t, file, content)})
				if err != nil || len(warnings) > 0 {
					t.Fatal(warnings, err)
				}
				if c, _, _ := New(got); formatListeners(c.Listeners) != "A://:1,B://:2" || c.Rack != "zürich" || c.NumPartitions != 7 {
					t.Errorf("got %q", got)
				}
				_, _, err = Load(Sources{File: writeFile(t, file, broken[form])})
				where := strings.Replace(file, ".properties", ".properties:4", 1)
				wantError(t, form, err, where+`: num.partitions is "x"`)
			})
		}
	}
}

func TestYAMLValuesStayAsWritten(t *testing.T) {
	setEnvironment(t, "")
	path := writeFile(t, "a.yaml", "num.partitions: 010\nbroker.rack: 1e3\nottla.metrics.listen: off")
	wantLoaded(t, Sources{File: path}, "num.partitions=010 broker.rack=1e3 ottla.metrics.listen=off")
}

func TestANameMayBeTheStartOfAnother(t *testing.T) {
	for name, content := range map[string]string{
		"f.yaml": "a.b: 1\na.b.c:\nempty: {}", "f.json": `{"a.b": 1, "a": {"b.c": null}}`,
		"f.toml": "'a.b' = 1\n'a.b.c' = ''",
	} {
		got, err := parseFile(name, []byte(content))
		slices.SortFunc(got, func(a, b assignment) int { return strings.Compare(a.name, b.name) })
		if want := []assignment{{"a.b", "1", name}, {"a.b.c", "", name}}; !slices.Equal(got, want) {
			t.Errorf("%s gave %v, %v", name, got, err)
		}
	}
}

func TestBrokenFilesNameTheCauseButNoValue(t *testing.T) {
	for _, c := range []struct{ name, content, want string }{
		{"f", "node.id=1\nhunter2", "f:2: expected name=value"},
		{"f", "node.id=1\n=hunter2", "f:2: expected name=value"},
		{"f", "a.password=hunter2\\u12", "f:1: expected name=value"},
		{"f", "\nlog.dirs=C:\\kafka\\data", "f:2: a backslash starts an escape"},
		{"f", "log.dirs=/data\\\nssl.key.password=hunter2", "f:1: a backslash at the end joins"},
		{"f", `{"node.id": 1}`, "ends in .json"},
		{"f", "PK\x03\x04\x00", "f:1: expected name=value"},
		{"f", "ssl.key.password=hunter2\xfc", "f: this is not UTF-8"},
		{"f", "\ufeffssl.key.password=hunter2\xfc", "f: this is not UTF-8"},
		{"f", "node.id=1\n\u200bssl.key.password=hunter2", "f:2: a name holds the invisible character U+200B"},
		{"f", "a\x00.\x00b\x00=\x00hunter2", "f:1: a name holds the invisible character U+0000"},
		{"f", strings.Repeat("#", maxFileSize+1), "too large"},
		{"f.yaml", "ssl:\n\u00a0\u00a0key.password: hunter2", "f.yaml: a name holds the invisible character U+00A0"},
		{"f.yaml", "a: 1\n\tb: hunter2", "f.yaml: this is not valid YAML: line 2: found a tab"},
		{"f.yaml", "a: 1\na.password: *hunter2", "f.yaml: this is not valid YAML: unknown anchor"},
		{"f.yaml", "```yaml\na: 1\n```", "f.yaml: this is not valid YAML: found character"},
		{"f.yaml", "a: 1\n\nb: \x1b", "f.yaml: this is not valid YAML: control characters"},
		{"f.yaml", "a.password=hunter2", "expected settings by name"},
		{"f.yaml", "a.b: 1\na: {b: hunter2}", `f.yaml: "a.b" is set twice`},
		{"f.yaml", "a: 1\n---\nb: hunter2", "line 2: a second document"},
		{"f.yaml", "listeners:\n- A: hunter2", `f.yaml: each item of "listeners"`},
		{"f.yaml", "a: &a {b: *a}", "contains itself"},
		{"f.yaml", "a: &a {<<: *a}", "contains itself"},
		{"f.yaml", "a: &a " + strings.Repeat("x", 1<<19) + "\nb: [" + strings.Repeat("*a,", 9) + "]", "repeated too much"},
		{"f.json", strings.Repeat(`{"a":`, 20) + "1" + strings.Repeat("}", 20), "nested or repeated too much"},
		{"f.json", "{\n\"a\": \"hunter2\",\n}", "f.json: this is not valid JSON: line 3"},
		{"f.json", "", "not valid JSON"},
		{"f.json", `["hunter2"]`, "expected settings by name"},
		{"f.json", `{} {"a": "hunter2"}`, "after top-level value"},
		{"f.json", "{\n\"a\": \"x,\\\n  hunter2\"}", "f.json: this is not valid JSON: line 2"},
		{"f.json", "{\n'a': 'hunter2'}", "f.json: this is not valid JSON: line 2"},
		{"f.toml", "a = 1\nb = hunter2", "f.toml: this is not valid TOML: line 2"},
		{"f.toml", "[t]\na = 1\n\na = 'hunter2'", "f.toml: this is not valid TOML: key a is already defined"},
		{"f.toml", "a = 'x,\\\n  hunter2'", "f.toml: this is not valid TOML: line 1"},
	} {
		_, err := parseFile(c.name, []byte(c.content))
		wantDiscreetError(t, truncate(c.content), err, c.want)
	}
}

func TestARepeatedKeyIsRefusedByName(t *testing.T) {
	for _, c := range []struct{ name, content, want string }{
		{"f.json", "{\"ssl\": {\"client.auth\": \"required\"},\n\"ssl\": {\"key.password\": \"hunter2\"}}", `line 2: the key "ssl" is given twice`},
		{"f.json", `{"a": [1e999, {}], "ssl": {"b": 1, "\u0062": "hunter2"}}`, `line 1: the key "b" is given twice`},
		{"f.json", `{"ssl": {"a": 1}, "SSL": {"b": "hunter2"}}`, `"SSL" and "ssl" are one name`},
		{"f.json", `{"ssl": {"a": 1, "A": "hunter2"}}`, `"ssl.A" and "ssl.a" are one name`},
		{"f.yaml", "ssl: {a: 1}\nssl: {b: hunter2}", `line 2: the key "ssl" is given twice`},
		{"f.yaml", "ssl:\n  a: 1\n  'a': hunter2", `line 3: the key "a" is given twice`},
		{"f.yaml", "ssl: {a: 1}\nSsl: {b: hunter2}", `"Ssl" and "ssl" are one name`},
		{"f.yaml", "ssl: {<<: {a: 1}, A: hunter2}", `"ssl.A" and "ssl.a" are one name`},
		{"f.toml", "[ssl]\na = 1\n[ssl]\nb = 'hunter2'", "table ssl already exists"},
		{"f.toml", "ssl = {a = 1, a = 'hunter2'}", "key a is already defined"},
		{"f.toml", "[ssl]\na = 1\n[SSL]\nb = 'hunter2'", `"SSL" and "ssl" are one name`},
	} {
		_, err := parseFile(c.name, []byte(c.content))
		wantDiscreetError(t, c.content, err, c.want)
	}
	got, err := parseFile("f.json", []byte(`{"a": {"a": "a", "b": ["b", "b"]}, "b": {"a": "b"}}`))
	if len(got) != 3 || err != nil {
		t.Errorf("one key in several objects gave %v, %v", got, err)
	}
}

func FuzzParseFile(f *testing.F) {
	for _, seed := range []string{"a.b=\\\n c # d", "a: &x [1]\nb: {<<: {c: *x}}", `{"a":{"b":[1,null]}}`, "[a]\nb=[1]"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, name := range []string{"f.properties", "f.yaml", "f.json", "f.toml"} {
			if _, err := parseFile(name, data); err != nil {
				wantError(t, string(data), err, name+":")
			}
		}
	})
}
