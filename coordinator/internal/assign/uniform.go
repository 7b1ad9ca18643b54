package assign

import (
	"cmp"
	"slices"
	"sort"

	"github.com/ottla-dev/ottla/protocol"
)

// Uniform makes the members' partition counts as even as their subscriptions allow.
//
// Members keep what they have, the rest goes to whoever has least, and then the busiest member
// gives up one partition at a time. If all subscribe alike, no even result moves fewer partitions.
// Otherwise a partition may have to be passed along a chain of members, and the result is even
// once no chain leads from a member to one with two partitions fewer.
func Uniform(members []Member, topics map[string]Topic) []Set {
	b := balancer{catalog: newCatalog(members, topics)}
	holders := make([]holder, len(members))
	for i := range holders {
		holders[i] = holder{subscribed: b.subscriptions[i], mayHold: newTopicSet(len(topics))}
		b.byLoad = append(b.byLoad, &holders[i])
	}
	taken := b.keep(members)
	slices.SortStableFunc(b.byLoad, func(x, y *holder) int {
		return cmp.Compare(len(x.held), len(y.held))
	})
	b.renumber()
	b.deal(taken)
	b.level()

	result := make([]Set, len(members))
	for i, h := range holders {
		mine := make([]Partition, len(h.held))
		for n, s := range h.held {
			mine[n] = Partition{b.topics[s.topic].ID, s.index}
		}
		result[i] = NewSet(mine)
	}
	return result
}

type balancer struct {
	catalog
	byLoad []*holder // fewest partitions first, without those whose share is final
}

// A holder is a member and its partitions so far.
type holder struct {
	subscribed topicSet
	held       []slot   // the last is the first to be given up
	mayHold    topicSet // the topics of held, and perhaps some that it has given up
	place      int      // in byLoad
}

type slot struct {
	topic int
	index int32
	rank  int32 // how many of this topic its first holder had before it
}

// keep lets the members hold on to what is still theirs, and returns which partitions those are.
func (b *balancer) keep(members []Member) (taken [][]bool) {
	numbers := make(map[protocol.TopicID]int, len(b.topics))
	for t, topic := range b.topics {
		numbers[topic.ID], taken = t, append(taken, make([]bool, topic.Partitions))
	}
	for i, h := range b.byLoad {
		for _, p := range members[i].Current {
			t, exists := numbers[p.Topic]
			if !exists || !h.subscribed.has(t) || uint(p.Index) >= uint(len(taken[t])) || taken[t][p.Index] {
				continue
			}
			s := slot{topic: t, index: p.Index}
			if n := len(h.held); n > 0 && h.held[n-1].topic == t {
				s.rank = h.held[n-1].rank + 1
			}
			taken[t][p.Index], h.held = true, append(h.held, s)
			h.mayHold.add(t)
		}
		// A member first gives up the topic that it has most of, and on a tie each starts at
		// another topic. So a newcomer gets some of every topic, and not all of a busy one.
		slices.SortFunc(h.held, func(x, y slot) int {
			return cmp.Or(cmp.Compare(x.rank, y.rank),
				cmp.Compare((x.topic+i)%len(b.topics), (y.topic+i)%len(b.topics)))
		})
	}
	return taken
}

// deal hands out the partitions that are not taken, first those with the least choice of members.
func (b *balancer) deal(taken [][]bool) {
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
				i := slices.IndexFunc(b.byLoad, func(h *holder) bool { return h.subscribed.has(t) })
				b.give(b.byLoad[i], slot{topic: t, index: int32(index)})
			}
		}
	}
}

// level moves partitions until the result is even. Each step lowers the sum of the squared
// counts or settles some members, so it ends.
func (b *balancer) level() {
	for len(b.byLoad) > 0 {
		busiest := b.byLoad[len(b.byLoad)-1]
		if len(busiest.held)-len(b.byLoad[0].held) < 2 {
			return
		}
		if !b.shedDirectly(busiest) {
			b.shedAlongChain(busiest)
		}
	}
}

func (b *balancer) shedDirectly(from *holder) bool {
	for _, to := range b.byLoad {
		if len(from.held)-len(to.held) < 2 {
			break
		}
		if from.mayHold.overlaps(to.subscribed) && b.pass(from, to) {
			return true
		}
	}
	return false
}

// shedAlongChain looks for the shortest chain of members that can each pass a partition to the
// next, ending at one with two fewer than from. If there is none, the members that it reached are
// within one of the busiest and can give to nobody else, so their shares are final.
func (b *balancer) shedAlongChain(from *holder) {
	unreached := slices.DeleteFunc(slices.Clone(b.byLoad), func(h *holder) bool { return h == from })
	giver := map[*holder]*holder{}
	for queue := []*holder{from}; len(queue) > 0; queue = queue[1:] {
		h := queue[0]
		h.recount()
		rest := unreached[:0]
		for _, to := range unreached {
			if !h.mayHold.overlaps(to.subscribed) {
				rest = append(rest, to)
				continue
			}
			giver[to], queue = h, append(queue, to)
			if len(from.held)-len(to.held) >= 2 {
				for ; to != from; to = giver[to] {
					b.pass(giver[to], to)
				}
				return
			}
		}
		unreached = rest
	}
	b.byLoad = unreached
	b.renumber()
}

// pass moves a partition, if from has one that to subscribes to.
func (b *balancer) pass(from, to *holder) bool {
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

func (b *balancer) give(to *holder, s slot) {
	b.swap(to, b.firstWith(len(to.held)+1)-1)
	to.held = append(to.held, s)
	to.mayHold.add(s.topic)
}

// firstWith is the first place in byLoad with at least so many partitions. A holder whose count is
// about to change by one moves to that end of its equals, which keeps the order.
func (b *balancer) firstWith(count int) int {
	return sort.Search(len(b.byLoad), func(i int) bool { return len(b.byLoad[i].held) >= count })
}

func (b *balancer) swap(h *holder, place int) {
	other := b.byLoad[place]
	b.byLoad[h.place], b.byLoad[place] = other, h
	other.place, h.place = h.place, place
}

func (b *balancer) renumber() {
	for i, h := range b.byLoad {
		h.place = i
	}
}

// recount makes mayHold exact.
func (h *holder) recount() {
	clear(h.mayHold)
	for _, s := range h.held {
		h.mayHold.add(s.topic)
	}
}
