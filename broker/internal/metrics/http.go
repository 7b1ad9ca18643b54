// Package metrics serves a node's metrics and health checks over HTTP. The names are those that dashboards
// for Kafka already query; docs/reference/metrics.md lists them.
//
// A request costs only a few atomic additions, in [Requests]. Everything else is read from the node's parts
// when it is scraped. Start at [Handler]. scrape.node, in node.go, adds the metrics that Kafka has in JMX,
// and scrape.exporter adds those of kafka_exporter.
package metrics

import (
	"io"
	"net/http"
	"time"

	"github.com/klauspost/compress/gzhttp"
	"github.com/klauspost/compress/gzip"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"

	"github.com/ottla-dev/ottla/broker/internal/lag"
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
	ID       int32
	Memory   server.Usage
	Requests *Requests
	Access   Access
	// The fields from here on are unset while the node is starting. Replicas is nil unless the node is a
	// broker.
	Quorum         controller.Status
	Image          *metadata.Image
	Surveyor       lag.Surveyor
	Replicas       *replica.Manager
	PurgedForSpace int64
	FetchSessions  int
	Groups         coordinator.GroupStats
	Transactions   Transactions
	Listeners      []Listener
}

// A Listener is the traffic of one listener.
type Listener struct {
	Name                       string
	Connections, SendfileBytes int64
}

// Handler serves /metrics, /metrics/cluster, /healthz, /readyz and, with profiling, /debug/pprof/.
// notReady says why the node cannot serve clients now, or returns "".
func Handler(snapshot func() Snapshot, notReady func() string, profiling bool) http.Handler {
	p := &pages{snapshot: snapshot, scrapes: make(chan struct{}, maxScrapes), process: prometheus.NewRegistry()}
	p.process.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	// Prometheus asks for gzip. A zstd encoder would keep megabytes for the few who ask for that.
	compressed, _ := gzhttp.NewWrapper( // the options are valid
		gzhttp.CompressionLevel(gzip.BestSpeed), gzhttp.EnableZstd(false))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", p.limited(compressed(http.HandlerFunc(p.node))))
	mux.Handle("GET /metrics/cluster", p.limited(compressed(http.HandlerFunc(p.cluster))))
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

// pages serves the two pages of metrics.
type pages struct {
	snapshot    func() Snapshot
	scrapes     chan struct{}
	process     *prometheus.Registry
	metadataLog rate
}

func (p *pages) limited(serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case p.scrapes <- struct{}{}:
			defer func() { <-p.scrapes }()
			serve(w, r)
		default:
			http.Error(w, "Too many scrapes are in progress: try again later.", http.StatusServiceUnavailable)
		}
	}
}

func (p *pages) node(w http.ResponseWriter, r *http.Request) {
	var s scrape
	node := p.snapshot()
	s.node(node)
	if node.Image != nil {
		s.metadataRates(node.Quorum, p.metadataLog.perSecond(node.Quorum.LastIndex, time.Now()))
		s.exporter(r.Context(), node, ownShare(node))
	}
	own := prometheus.NewRegistry()
	own.MustRegister(s.distributions)
	families, _ := prometheus.Gatherers{p.process, own}.Gather() // after an error, serve what could be gathered
	send(w, &s, families)
}

func (p *pages) cluster(w http.ResponseWriter, r *http.Request) {
	node := p.snapshot()
	if node.Image == nil {
		http.Error(w, "This node is starting, and does not know the cluster yet.", http.StatusServiceUnavailable)
		return
	}
	var s scrape
	s.exporter(r.Context(), node, wholeCluster)
	send(w, &s, nil)
}

// send gives up on the first error, which means that the reader has gone.
func send(w http.ResponseWriter, s *scrape, families []*dto.MetricFamily) {
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(w, family); err != nil {
			return
		}
	}
	_ = s.writeTo(w)
}
