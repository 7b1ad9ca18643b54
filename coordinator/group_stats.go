package coordinator

import (
	"context"
	"time"

	"github.com/ottla-dev/ottla/coordinator/internal/group"
	"github.com/ottla-dev/ottla/coordinator/internal/group/machine"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// surveyTimeout keeps a stuck shard from holding up the metrics that would show why.
const surveyTimeout = time.Second

// A GroupKind is a group's type and state, spelled as ListGroups does.
type GroupKind = group.Kind

// GroupStats describes the groups that this broker coordinates. The totals are since it started.
type GroupStats struct {
	Groups                                map[GroupKind]int64
	ClassicRebalances, ConsumerRebalances int64
	OffsetCommits, OffsetExpirations      int64
}

// GroupStats leaves out the groups of partitions that are loading.
func (c *Coordinator) GroupStats() GroupStats {
	ctx, cancel := context.WithTimeout(context.Background(), surveyTimeout)
	defer cancel()
	stats := GroupStats{
		Groups:            map[GroupKind]int64{},
		ClassicRebalances: c.counters.ClassicRebalances.Load(), ConsumerRebalances: c.counters.ConsumerRebalances.Load(),
		OffsetCommits: c.counters.OffsetCommits.Load(), OffsetExpirations: c.counters.OffsetExpirations.Load(),
	}
	for _, census := range shard.Survey(ctx, c.groups, (*machine.Groups).Census) {
		for kind, groups := range census {
			stats.Groups[kind] += int64(groups)
		}
	}
	return stats
}
