// Package placement chooses the brokers for the replicas of new partitions, as Kafka's
// StripedReplicaPlacer does. It is pure: the same arguments give the same answer. Call [New], and then
// [Topic.Add] or [Topic.Extend].
//
// Its goals, the most important first, are that a partition's replicas span as many racks as possible,
// that they avoid brokers that are down, and that each broker gets an equal part of the topic.
//
// Preferred leaders are spread evenly over the live brokers. So are the second replicas of each leader's
// partitions, so that a failover does not put a broker's whole load on one survivor.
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
	ring []*brokerLoad // neighbours are in different racks where possible
	live []*brokerLoad // those of ring that are not down
	turn int           // where in the ring the next tie is broken
}

type brokerLoad struct {
	Broker
	ringIndex         int // in the ring
	leaders, replicas int
	timesSecond       map[int32]int // by follower: how many of this leader's partitions have it second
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
		t.ring = append(t.ring, &brokerLoad{Broker: b, timesSecond: map[int32]int{}})
	}
	slices.SortFunc(t.ring, func(a, b *brokerLoad) int {
		return cmp.Or(cmp.Compare(rank[a.ID], rank[b.ID]), cmp.Compare(a.Rack, b.Rack))
	})
	for i, b := range t.ring {
		b.ringIndex = i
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
	// Choose all leaders first. Their counts must be even, and the followers can then even out the
	// replica counts.
	leaders := make([]*brokerLoad, count)
	for i := range leaders {
		first := (t.turn + i) % len(t.live)
		inTurn := slices.Concat(t.live[first:], t.live[:first])
		leaders[i] = slices.MinFunc(inTurn, byLeaders)
		leaders[i].leaders++
		leaders[i].replicas++
	}
	lists := make([][]int32, count)
	for i, leader := range leaders {
		lists[i] = ordered(t.fill([]*brokerLoad{leader}, factor))
	}
	return lists
}

// Extend returns an existing partition's replicas with more added, up to factor. It may choose another
// preferred leader. All existing replicas must be on brokers that were passed to New.
func (t *Topic) Extend(replicas []int32, factor int) []int32 {
	chosen := t.fill(t.find(replicas), factor)
	chosen[0].leaders--
	i := slices.Index(chosen, slices.MinFunc(chosen, byLeaders))
	chosen[0], chosen[i] = chosen[i], chosen[0]
	chosen[0].leaders++
	return ordered(chosen)
}

func byLeaders(a, b *brokerLoad) int { return cmp.Compare(a.leaders, b.leaders) }

func (t *Topic) find(ids []int32) (found []*brokerLoad) {
	for _, id := range ids {
		if i := slices.IndexFunc(t.ring, func(b *brokerLoad) bool { return b.ID == id }); i >= 0 {
			found = append(found, t.ring[i])
		}
	}
	return found
}

// fill adds followers to chosen until it has factor replicas.
func (t *Topic) fill(chosen []*brokerLoad, factor int) []*brokerLoad {
	// Among equally good brokers, take those that follow the leader in the ring. Start one further on
	// after each round of leaders, so that a leader does not always get the same followers.
	size := len(t.ring)
	shift := t.turn / len(t.live) % max(size-1, 1)
	t.turn++
	inRack := map[string]int{}
	for _, b := range chosen {
		inRack[b.Rack]++
	}
	for len(chosen) < factor {
		var best *brokerLoad
		for step := range size {
			b := t.ring[(chosen[0].ringIndex+1+shift+step)%size]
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

func (b *brokerLoad) fitsBetter(other *brokerLoad, inRack map[string]int) bool {
	switch {
	case inRack[b.Rack] != inRack[other.Rack]:
		return inRack[b.Rack] < inRack[other.Rack]
	case b.Down != other.Down:
		return other.Down
	default:
		return b.replicas < other.replicas
	}
}

// ordered returns the ids with the leader first. In second place it puts the follower that has been
// second to this leader least often.
func ordered(chosen []*brokerLoad) []int32 {
	leader, followers := chosen[0], chosen[1:]
	slices.SortStableFunc(followers, func(a, b *brokerLoad) int {
		return cmp.Compare(leader.timesSecond[a.ID], leader.timesSecond[b.ID])
	})
	if len(followers) > 0 {
		leader.timesSecond[followers[0].ID]++
	}
	ids := make([]int32, len(chosen))
	for i, b := range chosen {
		ids[i] = b.ID
	}
	return ids
}
