package config

import (
	"cmp"
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
)

//go:generate go test -run TestReferencePageIsCurrent . -rewrite

var rewrite = flag.Bool("rewrite", false, "rewrite docs/reference/settings.md")

const (
	referencePage = "../docs/reference/settings.md"
	introduction  = `<!-- Generated from the table of settings: go generate ./config -->

# Settings

This page lists every setting. [Configuration](configuration.md) says where to put them.
You can change a setting that is marked "live" while the cluster runs.
`
)

func TestReferencePageIsCurrent(t *testing.T) {
	want := introduction + reference()
	if *rewrite {
		if err := os.WriteFile(referencePage, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	page, err := os.ReadFile(referencePage)
	if err != nil {
		t.Fatal(err)
	}
	if string(page) != want {
		t.Error("docs/reference/settings.md is out of date: run go generate ./config")
	}
}

func reference() string {
	var page strings.Builder
	for _, section := range []struct {
		title string
		rows  []*setting
	}{
		{"Node and listeners", nodeRows},
		{"Clients and topic creation", clientRows},
		{"ACLs and quotas", accessRows},
		{"TLS", tlsRows},
		{"SASL", saslRows},
		{"Java's choices in TLS and SASL", javaRows},
		{"Topics", topicRows},
		{"Log upkeep", logRows},
		{"Groups and offsets", groupRows},
		{"Groups of the consumer protocol", consumerGroupRows},
		{"Transactions", transactionRows},
		{"Replication and failover", clusterRows},
		{"Balancing", balanceRows},
	} {
		fmt.Fprintf(&page, "\n## %s\n\n", section.title)
		forTopics := section.rows[0].topic != ""
		if forTopics {
			page.WriteString("| On a topic | Broker default | Default | Values | Meaning |\n|---")
		} else {
			page.WriteString("| Setting | Default | Values | Meaning |\n")
		}
		page.WriteString("|---|---|---|---|\n")
		for _, s := range section.rows {
			if !s.effective() {
				continue
			}
			name := code(s.name)
			if s.dynamic && s.name != "" {
				name += " (live)"
			}
			if forTopics {
				name = code(s.topic) + " | " + name
			}
			fmt.Fprintf(&page, "| %s | %s | %s | %s |\n", name, shownDefault(s), shownValues(s),
				strings.ReplaceAll(s.doc, "__consumer_offsets", code("__consumer_offsets")))
		}
	}

	page.WriteString("\n## Accepted without effect\n\nTools copy these between clusters or alter " +
		"them, so they are checked, stored and described.\n\n" +
		"| On a topic | On a broker | Default | Values |\n|---|---|---|---|\n")
	for _, s := range table {
		if !s.effective() {
			fmt.Fprintf(&page, "| %s | %s | %s | %s |\n",
				code(s.topic), code(s.name), shownDefault(s), shownValues(s))
		}
	}
	return page.String()
}

func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}

func shownDefault(s *setting) string {
	if s.defDoc != "" || s.standsFor != "" && s.def == "" {
		return s.defDoc
	}
	v, _ := (&Config{}).resolve(s)
	if s.standsFor != "" {
		v = s.def
	}
	if slices.Contains([]value{maxInt, maxLong}, v) {
		return "no limit"
	}
	return code(string(v))
}

func shownValues(s *setting) string {
	kind := strings.ToLower(s.kind.String())
	switch {
	case s.valid.choices != nil && s.kind == list:
		return "any of `" + strings.Join(s.valid.choices, "`, `") + "`"
	case s.valid.choices != nil:
		return "`" + strings.Join(s.valid.choices, "`, `") + "`"
	case s.valid.bounded && s.valid.max == math.MaxInt64:
		return fmt.Sprintf("%s from %d", kind, s.valid.min)
	case s.valid.bounded:
		return fmt.Sprintf("%s from %d to %d", kind, s.valid.min, s.valid.max)
	}
	return cmp.Or(s.valid.text, kind)
}
