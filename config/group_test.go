package config

import (
	"strings"
	"testing"
	"time"
)

func TestGroupOverridesStayWithinTheBrokersBounds(t *testing.T) {
	c, _, err := New(map[string]string{"group.consumer.min.session.timeout.ms": "1000"})
	if err != nil {
		t.Fatal(err)
	}
	overrides := map[string]string{"consumer.session.timeout.ms": "6000"}
	if err := c.ValidateGroup(overrides); err != nil || c.Group(overrides) != (Group{6 * time.Second, 5 * time.Second, time.Second}) {
		t.Errorf("got %+v, %v", c.Group(overrides), err)
	}
	for setting, want := range map[string]string{
		"consumer.session.timeout.ms=60001":   "from 1000 to 60000",
		"consumer.session.timeout.ms=5000":    "must be below consumer.session.timeout.ms",
		"consumer.heartbeat.interval.ms=soon": "whole number",
		"consumer.sesion.timeout.ms=1":        "did you mean consumer.session.timeout.ms",
	} {
		name, text, _ := strings.Cut(setting, "=")
		if err := c.ValidateGroup(map[string]string{name: text}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", setting, err, want)
		}
	}
}

func TestGroupDefaultsMustFitTogether(t *testing.T) {
	for name, text := range map[string]string{
		"group.consumer.heartbeat.interval.ms":  "500",
		"group.consumer.max.session.timeout.ms": "30000",
		"group.consumer.assignors":              "",
	} {
		if _, _, err := New(map[string]string{name: text}); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s=%s: got %v", name, text, err)
		}
	}
}
