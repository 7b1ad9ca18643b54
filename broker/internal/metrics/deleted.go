package metrics

import "github.com/ottla-dev/ottla/broker/internal/replica"

// deleted reports the deleted topics and the stray directories that take up a broker's disks.
func (s *scrape) deleted(replicas *replica.Manager, purgedForSpace int64) {
	var bytes int64
	for p := range replicas.All() {
		if p.OfDeletedTopic() {
			bytes += p.Status().Size
		}
	}
	s.gauge("ottla_log_deleted_topics_bytes", "Bytes that this broker keeps of deleted topics.")(bytes)
	s.counter("ottla_log_early_purges_total", "Deleted topics that this broker had purged for space.")(purgedForSpace)
	s.gauge("ottla_log_stray_directories", "Directories that were set aside for the operator.")(
		int64(len(replicas.Logs().Strays())))
}
