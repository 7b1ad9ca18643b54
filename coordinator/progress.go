package coordinator

import (
	"context"
	"slices"

	"github.com/ottla-dev/ottla/coordinator/internal/group"
	"github.com/ottla-dev/ottla/coordinator/internal/group/machine"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// GroupProgress is a group's number of members and its committed offsets.
type GroupProgress = group.Progress

// Progress describes the groups that this broker coordinates, for monitoring. It also says how many
// partitions of __consumer_offsets those come from: one that is loading or stuck is left out.
func (c *Coordinator) Progress(ctx context.Context) (groups []GroupProgress, partitions int) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	answers := shard.Survey(ctx, c.groups, (*machine.Groups).Progress)
	return slices.Concat(answers...), len(answers)
}
