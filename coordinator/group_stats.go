package coordinator

import (
	"context"
	"time"

	"github.com/ottla-dev/ottla/coordinator/internal/group"
	"github.com/ottla-dev/ottla/coordinator/internal/group/machine"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// inspectTimeout bounds the wait for the shards' statistics, so that a stuck shard does not block the
// metrics that would explain it.
const inspectTimeout = time.Second

// A GroupKind is a group's type and state, spelled as in ListGroups.
type GroupKind = group.Kind

// GroupStats describes the groups that this broker coordinates. The counters run from its start.
type GroupStats struct {
	Groups                                map[GroupKind]int64
	ClassicRebalances, ConsumerRebalances int64
	OffsetCommits, OffsetExpirations      int64
}

// GroupStats returns the figures for metrics. It leaves out the groups of partitions that are loading.
func (c *Coordinator) GroupStats() GroupStats {
	ctx, cancel := context.WithTimeout(context.Background(), inspectTimeout)
	defer cancel()
	stats := GroupStats{
		Groups:             map[GroupKind]int64{},
		ClassicRebalances:  c.counters.ClassicRebalances.Load(),
		ConsumerRebalances: c.counters.ConsumerRebalances.Load(),
		OffsetCommits:      c.counters.OffsetCommits.Load(),
		OffsetExpirations:  c.counters.OffsetExpirations.Load(),
	}
	for _, counts := range shard.Inspect(ctx, c.groups, (*machine.Groups).CountByKind) {
		for kind, groups := range counts {
			stats.Groups[kind] += int64(groups)
		}
	}
	return stats
}
