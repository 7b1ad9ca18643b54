package metrics

import (
	"strings"

	"github.com/ottla-dev/ottla/coordinator"
)

// groups reports the groups that this broker coordinates. Every state has a series, even at 0.
func (s *scrape) groups(stats coordinator.GroupStats) {
	const prefix = "kafka_server_group_coordinator_metrics_"
	total := s.gauge(prefix+"group_count", "Groups coordinated here.", "protocol")
	var classic, consumer int64
	for _, state := range []string{"Empty", "PreparingRebalance", "CompletingRebalance", "Stable"} {
		groups := stats.Groups[coordinator.GroupKind{Type: "classic", State: state}]
		s.gauge("kafka_coordinator_group_groupmetadatamanager_numgroups"+strings.ToLower(state),
			"Classic groups in the state "+state+".")(groups)
		classic += groups
	}
	byState := s.gauge(prefix+"consumer_group_count", "Groups of the consumer protocol.", "state")
	for _, state := range []string{"Empty", "Assigning", "Reconciling", "Stable"} {
		groups := stats.Groups[coordinator.GroupKind{Type: "consumer", State: state}]
		byState(groups, state)
		consumer += groups
	}
	total(classic, "classic")
	total(consumer, "consumer")

	s.counter(prefix+"group_completed_rebalance_count", "Rebalances that classic groups completed.")(stats.ClassicRebalances)
	s.counter(prefix+"consumer_group_rebalance_count", "New epochs of consumer groups.")(stats.ConsumerRebalances)
	s.counter(prefix+"offset_commit_count", "Offsets committed, one for each partition.")(stats.OffsetCommits)
	s.counter(prefix+"offset_expiration_count", "Offsets that expired.")(stats.OffsetExpirations)
}
