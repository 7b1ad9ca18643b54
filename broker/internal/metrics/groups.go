package metrics

import (
	"strings"

	"github.com/ottla-dev/ottla/coordinator"
)

// groups reports the groups that this broker coordinates. Every state has a series, even at 0.
func (s *scrape) groups(stats coordinator.GroupStats) {
	total := s.gauge("ottla_groups", "Groups coordinated here.", "protocol")
	var classic, consumer int64
	for _, state := range []string{"Empty", "PreparingRebalance", "CompletingRebalance", "Stable"} {
		groups := stats.Groups[coordinator.GroupKind{Type: "classic", State: state}]
		s.gauge("kafka_coordinator_group_groupmetadatamanager_numgroups"+strings.ToLower(state),
			"Classic groups in the state "+state+".")(groups)
		classic += groups
	}
	byState := s.gauge("ottla_consumer_groups", "Groups of the consumer protocol.", "state")
	for _, state := range []string{"Empty", "Assigning", "Reconciling", "Stable"} {
		groups := stats.Groups[coordinator.GroupKind{Type: "consumer", State: state}]
		byState(groups, state)
		consumer += groups
	}
	total(classic, "classic")
	total(consumer, "consumer")

	rebalances := s.counter("ottla_group_rebalances_total",
		"Rebalances that classic groups completed, and new epochs of consumer groups.", "protocol")
	rebalances(stats.ClassicRebalances, "classic")
	rebalances(stats.ConsumerRebalances, "consumer")
	s.counter("ottla_group_offset_commits_total", "Offsets committed, one for each partition.")(stats.OffsetCommits)
	s.counter("ottla_group_offset_expirations_total", "Offsets that expired.")(stats.OffsetExpirations)
}
