// Package placement chooses the brokers for a topic's replicas. It is pure: the same
// arguments give the same answer.
//
// In order of weight: a partition's replicas span as many racks as there are, they avoid
// brokers that are down, and each broker gets an equal share of the topic. Preferred
// leaders are spread evenly over the live brokers, and so are the second choices of each
// leader, so that a failover does not put its whole load on one survivor.
package placement

import (
	"cmp"
	"slices"
)

// A Broker is a candidate for replicas. Brokers without a rack count as one rack.
type Broker struct {
	ID   int32
	Rack string
	Down bool
}

// A Topic tracks what each broker holds of one topic.
type Topic struct {
	ring []*load // neighbours are in different racks where possible
	live []*load // those of ring that are not down
	turn int
}

type load struct {
	Broker
	position          int // in the ring
	leaders, replicas int
	seconds           map[int32]int // by broker: how often it is next in line after this one
}

// New starts from a topic's existing replica lists. At least one broker must be live.
//
// Ties are broken by turn. Passing the number of partitions in the cluster makes each
// topic start where the last one ended, so that many small topics are spread evenly too.
func New(brokers []Broker, existing [][]int32, turn int) *Topic {
	t := &Topic{turn: turn}
	inRack, rank := map[string]int{}, map[int32]int{}
	for _, b := range brokers {
		rank[b.ID] = inRack[b.Rack]
		inRack[b.Rack]++
		t.ring = append(t.ring, &load{Broker: b, seconds: map[int32]int{}})
	}
	slices.SortFunc(t.ring, func(a, b *load) int {
		return cmp.Or(cmp.Compare(rank[a.ID], rank[b.ID]), cmp.Compare(a.Rack, b.Rack))
	})
	for i, b := range t.ring {
		b.position = i
		if !b.Down {
			t.live = append(t.live, b)
		}
	}
	for _, replicas := range existing {
		for _, b := range t.find(replicas) {
			b.replicas++
			if b.ID == replicas[0] {
				b.leaders++
			}
		}
	}
	return t
}

// Add returns the replicas of count new partitions, the preferred leader first. The
// factor must not exceed the number of brokers.
func (t *Topic) Add(count, factor int) [][]int32 {
	// Leaders come first, since their share must be exact and followers can make up for it.
	leaders := make([]*load, count)
	for i := range leaders {
		first := (t.turn + i) % len(t.live)
		inTurn := slices.Concat(t.live[first:], t.live[:first])
		leaders[i] = slices.MinFunc(inTurn, byLeaders)
		leaders[i].leaders++
		leaders[i].replicas++
	}
	lists := make([][]int32, count)
	for i, leader := range leaders {
		lists[i] = ordered(t.fill([]*load{leader}, factor))
	}
	return lists
}

// Extend returns an existing partition's replicas with more added, up to factor, and
// perhaps with another preferred leader. Its replicas must all be among the brokers.
func (t *Topic) Extend(replicas []int32, factor int) []int32 {
	chosen := t.fill(t.find(replicas), factor)
	chosen[0].leaders--
	i := slices.Index(chosen, slices.MinFunc(chosen, byLeaders))
	chosen[0], chosen[i] = chosen[i], chosen[0]
	chosen[0].leaders++
	return ordered(chosen)
}

func byLeaders(a, b *load) int { return cmp.Compare(a.leaders, b.leaders) }

func (t *Topic) find(ids []int32) (found []*load) {
	for _, id := range ids {
		if i := slices.IndexFunc(t.ring, func(b *load) bool { return b.ID == id }); i >= 0 {
			found = append(found, t.ring[i])
		}
	}
	return found
}

// fill adds followers to chosen until there are factor.
func (t *Topic) fill(chosen []*load, factor int) []*load {
	// Among equals, take those that follow the leader in the ring, starting one further
	// on with each round of leaders.
	size := len(t.ring)
	shift := t.turn / len(t.live) % max(size-1, 1)
	t.turn++
	inRack := map[string]int{}
	for _, b := range chosen {
		inRack[b.Rack]++
	}
	for len(chosen) < factor {
		var best *load
		for step := range size {
			b := t.ring[(chosen[0].position+1+shift+step)%size]
			if !slices.Contains(chosen, b) && (best == nil || b.fitsBetter(best, inRack)) {
				best = b
			}
		}
		best.replicas++
		inRack[best.Rack]++
		chosen = append(chosen, best)
	}
	return chosen
}

func (b *load) fitsBetter(other *load, inRack map[string]int) bool {
	switch {
	case inRack[b.Rack] != inRack[other.Rack]:
		return inRack[b.Rack] < inRack[other.Rack]
	case b.Down != other.Down:
		return other.Down
	default:
		return b.replicas < other.replicas
	}
}

// ordered keeps the leader first, and puts second the follower that has been its second
// the least.
func ordered(chosen []*load) []int32 {
	leader, followers := chosen[0], chosen[1:]
	slices.SortStableFunc(followers, func(a, b *load) int {
		return cmp.Compare(leader.seconds[a.ID], leader.seconds[b.ID])
	})
	if len(followers) > 0 {
		leader.seconds[followers[0].ID]++
	}
	ids := make([]int32, len(chosen))
	for i, b := range chosen {
		ids[i] = b.ID
	}
	return ids
}
