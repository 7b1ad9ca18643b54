package config

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// setEnvironment leaves only the given variables among those that Load reads.
func setEnvironment(t *testing.T, pairs string) {
	t.Helper()
	for _, pair := range os.Environ() {
		if variable, _, _ := strings.Cut(pair, "="); strings.HasPrefix(variable, "KAFKA_") ||
			slices.Contains([]string{"CLUSTER_ID", "EXTRA_ARGS", "ALLOW_PLAINTEXT_LISTENER"}, variable) {
			t.Setenv(variable, "") // Setenv restores the variable after the test
			os.Unsetenv(variable)
		}
	}
	for variable, text := range properties(pairs) {
		t.Setenv(variable, text)
	}
}

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func wantLoaded(t *testing.T, from Sources, want string) {
	t.Helper()
	got, warnings, err := Load(from)
	if err != nil || len(warnings) > 0 || !maps.Equal(got, properties(want)) {
		t.Errorf("got %q, %q, %v; want %s", got, warnings, err, want)
	}
}

func TestKafkasStockFileStartsASingleNode(t *testing.T) {
	setEnvironment(t, "")
	settings, warnings, err := Load(Sources{File: "testdata/server.properties"})
	if err != nil || len(warnings) > 0 {
		t.Fatal(warnings, err)
	}
	c, warnings, err := New(settings)
	if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], "socket.receive.buffer.bytes") {
		t.Fatal(warnings, err)
	}
	want := []Listener{
		{"PLAINTEXT", "", 9092, "localhost", 9092, false},
		{"CONTROLLER", "", 9093, "localhost", 9093, true},
	}
	if !slices.Equal(c.Listeners, want) || len(c.BootstrapServers) > 0 || !c.IsController {
		t.Errorf("got %+v", c)
	}
}

func TestEachSourceBeatsTheOneBefore(t *testing.T) {
	setEnvironment(t, "KAFKA_BROKER_RACK=env KAFKA_NUM_PARTITIONS=2 KAFKA_LOG_DIRS=env KAFKA_NODE_ID=")
	wantLoaded(t, Sources{
		File:      writeFile(t, "f", "node.id=7\nbroker.rack=file\nnum.partitions=1\nlog.dir=file"),
		Overrides: []string{"num.partitions=4", "NUM.PARTITIONS = 3", "log.dirs=override"},
		DataDir:   "flag", MetricsListen: "off",
	}, "node.id=7 broker.rack=env num.partitions=3 log.dir=file log.dirs=flag ottla.metrics.listen=off")
}

func TestListenMovesOnlyTheFirstClientListener(t *testing.T) {
	setEnvironment(t, "")
	for _, c := range []struct{ before, listen, want string }{
		{"", ":1", "listeners=PLAINTEXT://:1"},
		{"listeners=A://:1", "B://:2,C://:3", "listeners=B://:2,C://:3"},
		{"listeners=CONTROLLER://:1,A://:2 advertised.listeners=A://h:2", "[::1]:3",
			"listeners=CONTROLLER://:1,A://[::1]:3 advertised.listeners=A://h:3"},
		{"listeners=A://:2 advertised.listeners=A://h:20", ":3",
			"listeners=A://:3 advertised.listeners=A://h:20"},
	} {
		wantLoaded(t, Sources{Overrides: strings.Fields(c.before), Listen: c.listen}, c.want)
	}
}

func TestErrorsSayWhereTheValueCameFrom(t *testing.T) {
	for _, c := range []struct {
		environment string
		from        Sources
		want        string
	}{
		{"", Sources{File: writeFile(t, "a.properties", "# c\r\n\r\nnum.partitions=x")}, "a.properties:3: num.partitions is"},
		{"", Sources{File: writeFile(t, "a.yml", "log:\n  retention:\n    ms: x")}, "a.yml: log.retention.ms is"},
		{"", Sources{File: writeFile(t, "a.json", "{\n\"listeners\": [\"x\"]}")}, "a.json: listeners has"},
		{"", Sources{File: writeFile(t, "a.toml", "[ssl]\nkey.password = 'hunter2'")}, "a.toml: ssl.key.password is"},
		{"", Sources{File: writeFile(t, "a.json", `{"node.id": null}`)}, `a.json: node.id is ""`},
		{"", Sources{File: writeFile(t, "a.yml", "log.dirs:")}, "a.yml: log.dirs is empty"},
		{"", Sources{File: "missing"}, "cannot read the settings file missing: no such file"},
		{"", Sources{File: "testdata"}, "is a directory"},
		{"", Sources{Overrides: []string{"node.id=-1"}}, "--override: node.id is"},
		{"", Sources{Overrides: []string{"node.id=1", "password:hunter2"}}, "--override number 2 is not"},
		{"", Sources{Listen: "9092"}, `--listen is "9092", but`},
		{"", Sources{MetricsListen: "no"}, "--metrics-listen: ottla.metrics.listen is"},
		{"KAFKA_NODE_ID=x", Sources{}, "KAFKA_NODE_ID: node.id is"},
		{"KAFKA_NODE_ID=1 KAFKA_CFG_NODE_ID=2", Sources{}, "in KAFKA_CFG_NODE_ID and KAFKA_NODE_ID"},
		{"KAFKA_SSL_KEY_CREDENTIALS=hunter2", Sources{}, "KAFKA_SSL_KEY_CREDENTIALS must name a file"},
		{"KAFKA_OPTS=-Djava.security.auth.login.config=missing", Sources{}, "the JAAS file missing, which KAFKA_OPTS"},
	} {
		setEnvironment(t, c.environment)
		_, _, err := Load(c.from)
		wantDiscreetError(t, c.environment, err, c.want)
	}
}

func TestWarningsSayWhereAndAreNotRepeatedByNew(t *testing.T) {
	setEnvironment(t, "KAFKA_KRAFT_MODE=true")
	t.Chdir(filepath.Dir(writeFile(t, "f", "num.partitions=1\nnum.partitons=2\nnum.partitions=3")))
	got, warnings, err := Load(Sources{File: "f"})
	want := []string{
		`f:3: "num.partitions" replaces the value from f:1`,
		"KAFKA_KRAFT_MODE: unknown setting kraft.mode is ignored",
		"f:2: unknown setting num.partitons is ignored; did you mean num.partitions?",
	}
	if err != nil || !slices.Equal(warnings, want) || !maps.Equal(got, properties("num.partitions=3")) {
		t.Errorf("got %q, %q, %v", got, warnings, err)
	}
}

func TestAnEmptyFileWarns(t *testing.T) {
	setEnvironment(t, "")
	_, warnings, err := Load(Sources{File: writeFile(t, "f.yaml", "# nothing\n")})
	if err != nil || len(warnings) != 1 || !strings.HasSuffix(warnings[0], "has no settings") {
		t.Errorf("got %q, %v", warnings, err)
	}
}
