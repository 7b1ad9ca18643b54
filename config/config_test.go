package config

import (
	"strings"
	"testing"
)

// properties reads "name=value" pairs with spaces between them.
func properties(pairs string) map[string]string {
	settings := map[string]string{}
	for pair := range strings.FieldsSeq(pairs) {
		name, text, _ := strings.Cut(pair, "=")
		settings[name] = text
	}
	return settings
}

func mustNew(t *testing.T, pairs string) *Config {
	t.Helper()
	c, _, err := New(properties(pairs))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestNoSettingsGiveOneNodeOnLoopback(t *testing.T) {
	c := mustNew(t, "")
	want := Listener{"PLAINTEXT", "localhost", 9092, "localhost", 9092, false}
	if len(c.Listeners) != 1 || c.Listeners[0] != want || c.MetricsListen != "localhost:9644" {
		t.Errorf("listeners %+v, metrics on %q", c.Listeners, c.MetricsListen)
	}
	if !c.IsBroker || !c.IsController || c.NodeID != 1 || c.MetadataDir != "data" {
		t.Errorf("node: %+v", c)
	}
	if c.GroupInitialRebalanceDelay != 0 || c.DefaultReplicationFactor != 0 ||
		c.OffsetsTopicReplicationFactor != 0 || c.Topic(nil).MinISR != 0 {
		t.Errorf("defaults that depend on the cluster are not left to it: %+v", c)
	}
}
