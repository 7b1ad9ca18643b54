package metrics

import (
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Requests counts what a node's listeners serve. Handlers look their API up once, so that a request
// costs a few atomic additions.
type Requests struct {
	FailedLogins atomic.Int64

	mu   sync.Mutex
	apis map[kmsg.Key]*API
}

// An API holds the counts of one kind of request.
type API struct {
	versions []atomic.Uint64
	latency  latency

	mu     sync.Mutex
	errors map[int16]uint64
}

// API returns the counts of key.
func (r *Requests) API(key kmsg.Key) *API {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.apis == nil {
		r.apis = make(map[kmsg.Key]*API)
	}
	if r.apis[key] == nil {
		r.apis[key] = &API{
			versions: make([]atomic.Uint64, key.Request().MaxVersion()+1),
			errors:   make(map[int16]uint64),
		}
	}
	return r.apis[key]
}

// Served counts a request that took the given time from its arrival until its reply was ready.
func (a *API) Served(version int16, took time.Duration) {
	a.versions[version].Add(1)
	a.latency.observe(took)
}

// Failed counts an error code in a reply.
func (a *API) Failed(code int16) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.errors[code]++
}

func (r *Requests) collect(s *scrape) {
	s.counter("kafka_server_socket_server_metrics_failed_authentication_total", "SASL logins that were refused.")(r.FailedLogins.Load())
	requests := s.counter("kafka_network_requestmetrics_requests_total", "Requests served.", "request", "version")
	errors := s.counter("kafka_network_requestmetrics_errors_total", "Error codes in replies.", "request", "error")
	summary := prometheus.NewDesc("kafka_network_requestmetrics_totaltimems",
		"Milliseconds from a request's arrival until its reply is ready.", []string{"request"}, nil)
	histogram := prometheus.NewDesc("ottla_request_duration_seconds",
		"Time from a request's arrival until its reply is ready.", []string{"request"}, nil)

	r.mu.Lock()
	defer r.mu.Unlock()
	for key, api := range r.apis {
		current := api.latency.load()
		total, name := current.total(), kafkaName(key)
		if total == 0 {
			continue
		}
		for version := range api.versions {
			if count := api.versions[version].Load(); count > 0 {
				requests(int64(count), name, strconv.Itoa(version))
			}
		}
		api.mu.Lock()
		for code, count := range api.errors {
			errors(int64(count), name, kerr.TypedErrorForCode(code).Message)
		}
		api.mu.Unlock()

		micros := float64(api.latency.micros.Load())
		quantiles := api.latency.quantiles(current, []float64{0.5, 0.75, 0.95, 0.98, 0.99, 0.999}, time.Now())
		buckets := make(map[float64]uint64)
		for limit := 64 * time.Microsecond; limit < 2*time.Minute; limit *= 4 {
			buckets[limit.Seconds()] = current.below(limit)
		}
		s.distributions = append(s.distributions,
			prometheus.MustNewConstSummary(summary, total, micros/1e3, quantiles, name),
			prometheus.MustNewConstHistogram(histogram, total, micros/1e6, buckets, name))
	}
}

// kafkaName is an API's name as Kafka's metrics spell it.
func kafkaName(key kmsg.Key) string {
	switch key {
	case kmsg.InitProducerID:
		return "InitProducerId"
	case kmsg.AlterPartitionAssignments:
		return "AlterPartitionReassignments"
	}
	return key.Name()
}
