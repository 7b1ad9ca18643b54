package metrics

import (
	"runtime"
	"syscall"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/log/store"
)

func (s *scrape) storage(replicas *replica.Manager) {
	logs := replicas.Logs()
	size := s.gauge("ottla_log_directory_size_bytes", "The size of a log directory's volume.", "directory")
	free := s.gauge("ottla_log_directory_free_bytes", "What the broker may still use of it.", "directory")
	var offline, full, damaged, missing int64
	stalled := s.gauge("ottla_log_directory_stalled", "1 while a log directory's disk does not answer.", "directory")
	for _, dir := range logs.Usage() {
		offline += count(dir.Err != nil)
		stalled(count(dir.Stalled), dir.Path)
		full += count(dir.Full)
		if dir.Err == nil {
			size(dir.Total, dir.Path)
			free(dir.Usable, dir.Path)
		}
	}
	s.gauge("kafka_log_logmanager_offlinelogdirectorycount", "Log directories that cannot be read.")(offline)
	for p := range replicas.All() {
		damaged += count(p.Log() != nil && p.Log().Health().NeedsSource())
		missing += count(p.Status().Missing && !p.OfDeletedTopic())
	}
	s.gauge("ottla_log_full_directories", "Log directories that refuse produces for lack of space.")(full)
	s.gauge("ottla_log_damaged_replicas", "Replicas that are offline because their files are damaged.")(damaged)
	s.gauge("ottla_log_missing_replicas", "Replicas whose logs were gone at the start, and that an election counts on.")(missing)
	s.journals(logs)
	s.counter("ottla_log_mended_replicas_total", "Offline replicas that were brought back.")(replicas.Repaired())
	s.counter("ottla_log_scrubbed_bytes_total", "Bytes that the scrub has found intact.")(logs.Scrubbed())
	s.counter("ottla_log_verified_bytes_total", "Bytes that fetches have verified before sending them.")(logs.Verified())
}

func (s *scrape) journals(logs *store.Store) {
	const prefix = "ottla_log_journal_"
	syncs := s.counter(prefix+"syncs_total", "Syncs of a log directory's journal.", "directory")
	seconds := s.block("counter", prefix+"sync_seconds_total", "The time that they took, with their writes.", "directory")
	bytes := s.counter(prefix+"written_bytes_total", "Bytes written to the journal.", "directory")
	refused := s.counter(prefix+"refused_appends_total", "Appends that the journal had no room for, or that came after it failed.", "directory")
	for _, dir := range logs.Dirs() {
		stats := logs.JournalStats(dir)
		syncs(stats.Syncs, dir)
		seconds.fraction(stats.SyncTime.Seconds(), dir)
		bytes(stats.Bytes, dir)
		refused(stats.Refused, dir)
	}
}

// diskTraffic reports what the process has moved to and from disks, past the page cache. Only Linux
// counts that in blocks of a known size.
func (s *scrape) diskTraffic() {
	const blockSize = 512
	var usage syscall.Rusage
	if runtime.GOOS != "linux" || syscall.Getrusage(syscall.RUSAGE_SELF, &usage) != nil {
		return
	}
	// These only rise, but they are gauges because Strimzi's rules for Kafka's metrics make them gauges.
	s.gauge("kafka_server_kafkaserver_linux_disk_read_bytes", "Bytes read from disks so far.")(usage.Inblock * blockSize)
	s.gauge("kafka_server_kafkaserver_linux_disk_write_bytes", "Bytes written for disks so far.")(usage.Oublock * blockSize)
}
