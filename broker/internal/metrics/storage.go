package metrics

import (
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/log"
)

func (s *scrape) storage(replicas *replica.Manager) {
	logs := replicas.Logs()
	var full, damaged int64
	for _, dir := range logs.Usage() {
		full += count(dir.Full)
	}
	for p := range replicas.All() {
		damaged += count(p.Log() != nil && log.IsDamage(p.Log().Err()))
	}
	s.gauge("ottla_log_full_directories", "Log directories that refuse produces for lack of space.")(full)
	s.gauge("ottla_log_damaged_replicas", "Replicas that are offline because their files are damaged.")(damaged)
	s.counter("ottla_log_mended_replicas_total", "Offline replicas that were brought back.")(replicas.Mended())
	s.counter("ottla_log_scrubbed_bytes_total", "Bytes that the scrub has found sound.")(logs.Scrubbed())
}
