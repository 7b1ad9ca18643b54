package assign

import (
	"cmp"
	"slices"
)

// Range splits each topic into consecutive ranges, one for each subscriber. If the partitions do not
// divide evenly, the first ranges are one longer. Topics with equal partition counts and the same
// subscribers are therefore split in the same way, which stream joins rely on.
//
// Static members come first, sorted by instance id, so that restarting one moves no partitions.
func Range(members []Member, topics map[string]Topic) []Set {
	order := make([]int, len(members))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int {
		switch a, b := members[i], members[j]; {
		case a.InstanceID != nil && b.InstanceID != nil:
			return cmp.Compare(*a.InstanceID, *b.InstanceID)
		case a.InstanceID != nil:
			return -1
		case b.InstanceID != nil:
			return +1
		default:
			return cmp.Compare(a.ID, b.ID)
		}
	})

	c := newCatalog(members, topics)
	waiting, next := slices.Clone(c.subscribers), make([]int32, len(c.topics))
	result := make([]Set, len(members))
	for _, i := range order {
		var mine []Partition
		for t := range c.subscriptions[i].all() {
			left := c.topics[t].Partitions - next[t]
			for range (int(left) + waiting[t] - 1) / waiting[t] {
				mine = append(mine, Partition{c.topics[t].ID, next[t]})
				next[t]++
			}
			waiting[t]--
		}
		result[i] = NewSet(mine)
	}
	return result
}
