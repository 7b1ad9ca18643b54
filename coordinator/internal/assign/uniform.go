package assign

import (
	"cmp"
	"slices"
	"sort"

	"github.com/ottla-dev/ottla/protocol"
)

// Uniform makes the members' partition counts as even as their subscriptions allow. It has three steps:
//
//  1. Each member keeps those of its current partitions that are still valid.
//  2. Each remaining partition goes to the subscriber that has the fewest.
//  3. The member with the most partitions gives up one at a time, until the result is even.
//
// If all members have the same subscription, no even result moves fewer partitions than this one.
// Otherwise step 3 may need a chain of members, each of which gives a partition to the next. The result
// is even once no such chain leads from a member to one that has at least two partitions fewer.
func Uniform(members []Member, topics map[string]Topic) []Set {
	b := balancer{catalog: newCatalog(members, topics)}
	assignees := make([]assignee, len(members))
	for i := range assignees {
		assignees[i] = assignee{subscribed: b.subscriptions[i], mayHold: newTopicSet(len(topics))}
		b.byLoad = append(b.byLoad, &assignees[i])
	}
	taken := b.keepCurrent(members)
	slices.SortStableFunc(b.byLoad, func(x, y *assignee) int {
		return cmp.Compare(len(x.held), len(y.held))
	})
	b.renumber()
	b.assignRest(taken)
	b.evenOut()

	result := make([]Set, len(members))
	for i, h := range assignees {
		mine := make([]Partition, len(h.held))
		for n, s := range h.held {
			mine[n] = Partition{b.topics[s.topic].ID, s.index}
		}
		result[i] = NewSet(mine)
	}
	return result
}

// A balancer is the working state of [Uniform].
type balancer struct {
	catalog
	byLoad []*assignee // sorted by partition count, fewest first; omits members whose share is final
}

// An assignee is a member and the partitions that it has so far.
type assignee struct {
	subscribed topicSet
	held       []heldPartition // given up from the end first
	mayHold    topicSet        // the topics in held, and perhaps some that it no longer holds
	index      int             // its index in balancer.byLoad
}

type heldPartition struct {
	topic int
	index int32
	rank  int32 // set by keepCurrent: how many partitions of this topic the member had kept before this one
}

// keepCurrent gives each member those of its current partitions that exist, that it subscribes to and
// that no earlier member has kept. taken marks them, by topic number and partition.
func (b *balancer) keepCurrent(members []Member) (taken [][]bool) {
	numbers := make(map[protocol.TopicID]int, len(b.topics))
	for t, topic := range b.topics {
		numbers[topic.ID] = t
		taken = append(taken, make([]bool, topic.Partitions))
	}
	for i, h := range b.byLoad {
		for _, p := range members[i].Current {
			t, exists := numbers[p.Topic]
			if !exists || !h.subscribed.has(t) || uint(p.Index) >= uint(len(taken[t])) || taken[t][p.Index] {
				continue
			}
			s := heldPartition{topic: t, index: p.Index}
			if n := len(h.held); n > 0 && h.held[n-1].topic == t {
				s.rank = h.held[n-1].rank + 1
			}
			taken[t][p.Index] = true
			h.held = append(h.held, s)
			h.mayHold.add(t)
		}
		// Sort so that a member first gives up partitions of the topic that it has most of. Each member
		// breaks ties starting from a different topic. A new member then gets some partitions of every
		// topic, rather than all partitions of one.
		slices.SortFunc(h.held, func(x, y heldPartition) int {
			return cmp.Or(cmp.Compare(x.rank, y.rank),
				cmp.Compare((x.topic+i)%len(b.topics), (y.topic+i)%len(b.topics)))
		})
	}
	return taken
}

// assignRest assigns the partitions that are not taken, starting with the topics that have the fewest
// subscribers.
func (b *balancer) assignRest(taken [][]bool) {
	var wanted []int
	for t, subscribers := range b.subscribers {
		if subscribers > 0 {
			wanted = append(wanted, t)
		}
	}
	slices.SortStableFunc(wanted, func(x, y int) int {
		return cmp.Compare(b.subscribers[x], b.subscribers[y])
	})
	for _, t := range wanted {
		for index, isTaken := range taken[t] {
			if !isTaken {
				i := slices.IndexFunc(b.byLoad, func(h *assignee) bool { return h.subscribed.has(t) })
				b.give(b.byLoad[i], heldPartition{topic: t, index: int32(index)})
			}
		}
	}
}

// evenOut moves partitions until the result is even. It terminates because each step either lowers the
// sum of the squared partition counts or removes members from byLoad.
func (b *balancer) evenOut() {
	for len(b.byLoad) > 0 {
		busiest := b.byLoad[len(b.byLoad)-1]
		if len(busiest.held)-len(b.byLoad[0].held) < 2 {
			return
		}
		moved := b.moveDirectly(busiest)
		if !moved {
			b.moveAlongChain(busiest)
		}
	}
}

// moveDirectly moves one partition from a member to one that has at least two fewer, and reports
// whether it could.
func (b *balancer) moveDirectly(from *assignee) bool {
	for _, to := range b.byLoad {
		if len(from.held)-len(to.held) < 2 {
			break
		}
		if !from.mayHold.overlaps(to.subscribed) {
			continue
		}
		moved := b.moveOne(from, to)
		if moved {
			return true
		}
	}
	return false
}

// moveAlongChain searches breadth first for a chain of members that can each give a partition to the
// next, and that ends at a member with at least two partitions fewer than from. It makes those moves.
//
// If there is no such chain, every member that the search reached is within one partition of from, and
// can give to nobody outside that set. Their shares are then final, and they are removed from byLoad.
func (b *balancer) moveAlongChain(from *assignee) {
	unreached := slices.DeleteFunc(slices.Clone(b.byLoad), func(h *assignee) bool { return h == from })
	giver := map[*assignee]*assignee{}
	for queue := []*assignee{from}; len(queue) > 0; queue = queue[1:] {
		h := queue[0]
		h.recount()
		rest := unreached[:0]
		for _, to := range unreached {
			if !h.mayHold.overlaps(to.subscribed) {
				rest = append(rest, to)
				continue
			}
			giver[to] = h
			queue = append(queue, to)
			if len(from.held)-len(to.held) >= 2 {
				for ; to != from; to = giver[to] {
					b.moveOne(giver[to], to)
				}
				return
			}
		}
		unreached = rest
	}
	b.byLoad = unreached
	b.renumber()
}

// moveOne moves a partition between two members. It reports false if from has none of a topic that to
// subscribes to.
func (b *balancer) moveOne(from, to *assignee) bool {
	for n, s := range slices.Backward(from.held) {
		if to.subscribed.has(s.topic) {
			b.swap(from, b.firstWith(len(from.held)))
			from.held = slices.Delete(from.held, n, n+1)
			b.give(to, s)
			return true
		}
	}
	from.recount()
	return false
}

func (b *balancer) give(to *assignee, s heldPartition) {
	b.swap(to, b.firstWith(len(to.held)+1)-1)
	to.held = append(to.held, s)
	to.mayHold.add(s.topic)
}

// firstWith returns the first index in byLoad whose member has at least count partitions. It is used to
// keep byLoad sorted: before a member gains a partition it is swapped with the last member that has the
// same count, and before it loses one, with the first.
func (b *balancer) firstWith(count int) int {
	return sort.Search(len(b.byLoad), func(i int) bool { return len(b.byLoad[i].held) >= count })
}

func (b *balancer) swap(h *assignee, index int) {
	other := b.byLoad[index]
	b.byLoad[h.index], b.byLoad[index] = other, h
	other.index, h.index = h.index, index
}

func (b *balancer) renumber() {
	for i, h := range b.byLoad {
		h.index = i
	}
}

// recount rebuilds mayHold from held.
func (h *assignee) recount() {
	clear(h.mayHold)
	for _, s := range h.held {
		h.mayHold.add(s.topic)
	}
}
