package controller

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/ottla-dev/ottla/controller/internal/state"
)

// logChanges logs the reason for every election, ISR change and move. One failure can change thousands of
// partitions, so elections and ISR changes get one line for each reason. Each partition also has a line
// of its own at debug level, which is a warning if it may have lost data.
func (a *activeController) logChanges(changes []state.Change) {
	leaders, isrs := changesByReason{}, changesByReason{}
	for _, c := range changes {
		if c.Before == nil || c.After == nil {
			continue
		}
		level, message := slog.LevelDebug, "changed a partition"
		if c.Unclean {
			a.uncleanElections.Add(1)
			level, message = slog.LevelWarn, "elected a leader that may lack acknowledged records"
		}
		if a.log.Enabled(a.ctx, level) {
			a.log.Log(a.ctx, level, message, "topic", c.Topic, "partition", c.Partition,
				"leader", c.After.Leader, "leader_epoch", c.After.LeaderEpoch,
				"new_epoch", c.After.LeaderEpoch != c.Before.LeaderEpoch, "isr", c.After.ISR, "reason", c.Reason)
		}
		a.logMove(c)
		if c.Before.Leader != c.After.Leader {
			leaders.add(c, func() string { return fmt.Sprintf("%d>%d", c.Before.Leader, c.After.Leader) })
		}
		if !slices.Equal(c.Before.ISR, c.After.ISR) {
			isrs.add(c, func() string { return fmt.Sprintf("%v>%v", c.Before.ISR, c.After.ISR) })
		}
	}
	leaders.write(a.log, "changed partition leaders")
	isrs.write(a.log, "changed in-sync replicas")
}

func (a *activeController) logMove(c state.Change) {
	switch from, to := c.Before.Target(), c.After.Target(); {
	case !slices.Equal(from, to):
		a.log.Info("moving a partition", "topic", c.Topic, "partition", c.Partition,
			"from", from, "to", to, "reason", c.Reason)
	case c.Before.Reassigning() && !c.After.Reassigning():
		a.log.Info("moved a partition", "topic", c.Topic, "partition", c.Partition, "to", to)
	}
}

// A changesByReason counts changed partitions for each reason, and names the first ten.
type changesByReason map[string]*changeCount

type changeCount struct {
	count int
	first []string
}

func (d changesByReason) add(c state.Change, detail func() string) {
	const maxNamed = 10
	t := cmp.Or(d[c.Reason], new(changeCount))
	d[c.Reason] = t
	t.count++
	if t.count <= maxNamed {
		t.first = append(t.first, fmt.Sprintf("%s-%d:%s", c.Topic, c.Partition, detail()))
	}
}

func (d changesByReason) write(log *slog.Logger, message string) {
	for _, reason := range slices.Sorted(maps.Keys(d)) {
		log.Info(message, "reason", reason, "partitions", d[reason].count, "first", d[reason].first)
	}
}
