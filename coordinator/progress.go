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

// Progress describes the groups that this broker coordinates, for monitoring. It also returns how many
// partitions of __consumer_offsets answered. A partition that is loading or stuck is left out.
func (c *Coordinator) Progress(ctx context.Context) (groups []GroupProgress, partitions int) {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	answers := shard.Inspect(ctx, c.groups, (*machine.Groups).Progress)
	return slices.Concat(answers...), len(answers)
}
