package metrics

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/quota"
	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/broker/internal/transaction"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/coordinator"
	"github.com/ottla-dev/ottla/internal/testkit"
)

//go:generate go test -run TestReferencePageIsCurrent . -rewrite

var rewrite = flag.Bool("rewrite", false, "rewrite docs/reference/metrics.md")

const (
	referencePage = "../../../docs/reference/metrics.md"
	generate      = "go generate ./broker/internal/metrics"
	introduction  = "<!-- Generated from the metrics' names and help texts: " + generate + " -->\n" + `
# Metrics

A node serves these metrics at ` + "`/metrics`" + `, together with Go's usual metrics of the runtime and the process.
[The metrics port](metrics-port.md) describes the routes, and how consumer lag is measured.
[Monitoring](../guides/monitoring.md) sets up Prometheus, the alerts and the dashboard.
`
)

func TestReferencePageIsCurrent(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has all of the metrics")
	}
	var all []definition
	testkit.Bubble(t, func(t *testing.T) { all = definitions(t) })
	want := reference(t, all)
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
		t.Error("docs/reference/metrics.md is out of date: run " + generate)
	}
}

// A definition is what a scrape declares about one metric.
type definition struct {
	name, kind, help string
	labels           []string
}

// definitions returns every metric that a node can export, including those that have no sample.
// It scrapes a snapshot that has all the optional parts.
func definitions(t *testing.T) (all []definition) {
	node := Snapshot{
		Requests: &Requests{},
		Access:   Access{Audit: &acl.Audit{}, Quotas: &quota.Manager{}, Connections: &quota.Connections{}},
		Quorum:   controller.Status{Active: true, MetadataDir: "data"},
		Image:    metadata.Empty(),
		Replicas: replicatest.Start(t, 1, nil).Manager,
		Transactions: Transactions{
			Decisions: &coordinator.TransactionCounters{},
			Markers:   &transaction.MarkerSender{},
			Verifier:  &transaction.Verifier{},
		},
	}
	node.Requests.API(kmsg.Produce).Served(0, time.Millisecond)
	var s scrape
	s.node(node)
	s.metadataRates(node.Quorum, 0)
	s.exporter(t.Context(), node, wholeCluster)

	header := regexp.MustCompile(`^# HELP \w+ (.+)\n# TYPE \w+ (\w+)\n$`)
	for _, b := range s.blocks {
		parts := header.FindStringSubmatch(b.header)
		if parts == nil {
			t.Fatalf("%s has the header %q", b.name, b.header)
		}
		all = append(all, definition{name: b.name, kind: parts[2], help: parts[1], labels: b.labels})
	}

	registry := prometheus.NewRegistry()
	registry.MustRegister(s.distributions)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range families {
		d := definition{name: f.GetName(), kind: strings.ToLower(f.GetType().String()), help: f.GetHelp()}
		for _, label := range f.GetMetric()[0].GetLabel() {
			d.labels = append(d.labels, label.GetName())
		}
		all = append(all, d)
	}
	return all
}

// reference puts each metric into the first section whose pattern matches its name.
func reference(t *testing.T, remaining []definition) string {
	var page strings.Builder
	page.WriteString(introduction)
	for _, section := range []struct{ title, pattern string }{
		{"Offsets and lag", `^kafka_(broker|topic_|consumergroup_)|^ottla_scrape_|_past_end$`},
		{"Traffic", `_brokertopicmetrics_`},
		{"Requests", `_requestmetrics_|^ottla_(request|fetch)_|_socket_server_|_fetchsessioncache_`},
		{"Access and quotas", `^ottla_(authorization|audit|quota)_`},
		{"Transactions", `transaction|laststableoffsetlag`},
		{"Replicas", `^kafka_(log_log_|cluster_partition_|server_replicamanager_)`},
		{"Storage", `^ottla_log_|_logmanager_|_linux_disk_`},
		{"Groups", `group`},
		{"Controller", `^kafka_controller_|^ottla_(balance|deleted)_`},
		{"Metadata quorum", `^ottla_metadata_|^kafka_server_raft`},
	} {
		fmt.Fprintf(&page, "\n## %s\n\n| Name | Type | Labels | Meaning |\n|---|---|---|---|\n", section.title)
		pattern := regexp.MustCompile(section.pattern)
		belongs := func(d definition) bool { return pattern.MatchString(d.name) }
		for _, d := range remaining {
			if !belongs(d) {
				continue
			}
			var labels []string
			for _, label := range d.labels {
				labels = append(labels, "`"+label+"`")
			}
			fmt.Fprintf(&page, "| `%s` | %s | %s | %s |\n", d.name, d.kind, strings.Join(labels, ", "), d.help)
		}
		remaining = slices.DeleteFunc(remaining, belongs)
	}
	for _, d := range remaining {
		t.Errorf("no section of the page matches %s: add it to a pattern in this file", d.name)
	}
	return page.String()
}
