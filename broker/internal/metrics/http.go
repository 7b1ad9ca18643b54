// Package metrics serves a node's metrics and health checks over HTTP. The names are those that
// dashboards for Kafka already query; docs/metrics.md lists them.
//
// Nothing here runs per request but a few atomic additions: all else is read when scraped.
package metrics

import (
	"io"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/server"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/coordinator"
)

// maxScrapes bounds the scrapes in progress.
const maxScrapes = 4

// A Snapshot is what a node offers to one scrape.
type Snapshot struct {
	Memory   server.Usage
	Requests *Requests
	Access   Access
	// Quorum and Image are unset while the node is starting, and Replicas too unless it is a broker.
	Quorum        controller.Status
	Image         *metadata.Image
	Replicas      *replica.Manager
	OfflineDirs   int
	FetchSessions int
	Groups        coordinator.GroupStats
	Transactions  Transactions
	Listeners     []Listener
}

// A Listener is the traffic of one listener.
type Listener struct {
	Name                       string
	Connections, SendfileBytes int64
}

// Handler serves /metrics, /healthz and /readyz. notReady says why the node cannot serve clients
// now, or returns "".
func Handler(snapshot func() Snapshot, notReady func() string, profiling bool, logger *slog.Logger) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		collector(snapshot),
	)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		MaxRequestsInFlight: maxScrapes,
		// A topic that is re-created during a scrape may show twice; that costs only its sample.
		ErrorHandling: promhttp.ContinueOnError,
		ErrorLog:      slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "ok\n")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if reason := notReady(); reason != "" {
			http.Error(w, reason, http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
	mux.HandleFunc("GET /debug/pprof/{name...}", func(w http.ResponseWriter, r *http.Request) {
		if !profiling {
			http.Error(w, "Profiling is off: start the node with ottla.metrics.profiling=true.", http.StatusNotFound)
			return
		}
		serveProfile(w, r)
	})
	return mux
}

// A collector is unchecked, in Prometheus's terms: which metrics it has depends on the node's roles.
type collector func() Snapshot

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	var s scrape
	s.node(c())
	for _, metric := range s.metrics {
		metrics <- metric
	}
}

// A scrape gathers its metrics first, so that no lock waits for the reader.
type scrape struct{ metrics []prometheus.Metric }

// A family adds a sample with the given label values.
type family func(value int64, labels ...string)

func (s *scrape) add(metric prometheus.Metric) { s.metrics = append(s.metrics, metric) }

func (s *scrape) gauge(name, help string, labels ...string) family {
	return s.family(prometheus.GaugeValue, name, help, labels)
}

func (s *scrape) counter(name, help string, labels ...string) family {
	return s.family(prometheus.CounterValue, name, help, labels)
}

func (s *scrape) family(kind prometheus.ValueType, name, help string, labels []string) family {
	desc := prometheus.NewDesc(name, help, labels, nil)
	return func(value int64, labels ...string) {
		metric, err := prometheus.NewConstMetric(desc, kind, float64(value), labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		s.add(metric)
	}
}
