package balance

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// tolerancePercent is how far from the mean a broker may be, so that creating or deleting a topic
// seldom moves another.
const tolerancePercent = 5

// An equalizer evens out one share, by moving one unit at a time from the brokers that have most to those
// that have least. Each step narrows a gap of at least two, so it always terminates.
type equalizer struct {
	*layout
	share share
	total int

	// These are built when the first move is needed, so a cluster that is already even does not pay for
	// them.
	candidates map[*broker][]*partition // by broker: the partitions that it may give up
	ofTopic    map[topicOnBroker]int    // how much of the share each broker has in each topic
	cursors    map[[2]*broker]*cursor   // by giver and taker
}

type topicOnBroker struct {
	topic  *metadata.Topic
	broker int32
}

// A cursor records how far a giver's partitions have been searched for one to move to a taker.
type cursor struct {
	pass, next int
	possible   bool // some partition could be moved, although perhaps only in a later pass
}

// equalize yields the moves that even out s. It reports false if yield has asked it to stop.
func (l *layout) equalize(s share, yield func(Move) bool) bool {
	e := equalizer{layout: l, share: s}
	for _, b := range l.ready {
		e.total += s.of(b)
	}
	givers, takers := slices.Clone(l.ready), slices.Clone(l.ready)
	fewerFirst := func(a, b *broker) int { return cmp.Or(cmp.Compare(s.of(a), s.of(b)), cmp.Compare(a.id, b.id)) }
	for len(givers) > 0 {
		from := slices.MaxFunc(givers, fewerFirst)
		slices.SortFunc(takers, fewerFirst)
		route := e.route(from, takers)
		if route == nil {
			givers = slices.DeleteFunc(givers, func(b *broker) bool { return b == from })
		}
		for i := 1; i < len(route); i++ {
			m := e.transfer(route[i-1], route[i])
			if !yield(m) {
				return false
			}
		}
	}
	return true
}

// worthTransfer reports whether two brokers differ by at least two, and one of them is outside the
// tolerance.
func (e *equalizer) worthTransfer(from, to *broker) bool {
	n, more, fewer := len(e.ready), e.share.of(from), e.share.of(to)
	return more-fewer >= 2 &&
		(100*n*more > (100+tolerancePercent)*e.total || 100*n*fewer < (100-tolerancePercent)*e.total)
}

// route returns the shortest chain of brokers along which from can transfer one unit to a broker that
// needs it, or nil. Only leaderships can go through other brokers. takers is sorted with the broker that
// has least first.
func (e *equalizer) route(from *broker, takers []*broker) []*broker {
	if !e.worthTransfer(from, takers[0]) {
		return nil
	}
	seen := map[*broker]bool{from: true}
	for routes := [][]*broker{{from}}; len(routes) > 0; routes = routes[1:] {
		route := routes[0]
		for _, to := range takers {
			arrived := e.worthTransfer(from, to)
			if seen[to] || !arrived && !e.share.copiesNothing() {
				continue
			}
			p := e.find(route[len(route)-1], to)
			if p == nil {
				continue
			}
			longer := append(slices.Clip(route), to)
			if arrived {
				return longer
			}
			seen[to] = true
			routes = append(routes, longer)
		}
	}
	return nil
}

func (e *equalizer) transfer(from, to *broker) Move {
	p := e.find(from, to)
	e.ofTopic[topicOnBroker{p.topic, from.id}]--
	e.ofTopic[topicOnBroker{p.topic, to.id}]++
	return e.move(p, e.share.afterTransfer(p, from, to), e.share.reason())
}

// passes is how many times a broker's partitions are searched. Each pass accepts more than the one
// before.
const passes = 4

// acceptableInPass reports whether a pass may take from a topic of which the two brokers have these
// amounts. Early passes take only from the most uneven topics, so that a new broker gets a part of each
// topic, and not the whole of a few.
func acceptableInPass(pass, giverHas, takerHas int) bool {
	gap := giverHas - takerHas
	return [passes]bool{gap >= 2 && giverHas > 2*takerHas, gap >= 2, gap >= 1, true}[pass]
}

// find returns the best partition with which to transfer one unit between two brokers, or nil. It
// advances their cursor to that partition.
func (e *equalizer) find(from, to *broker) *partition {
	if e.candidates == nil {
		e.buildIndexes()
	}
	c := e.cursors[[2]*broker{from, to}]
	if c == nil {
		c = new(cursor)
		e.cursors[[2]*broker{from, to}] = c
	}
	for candidates := e.candidates[from]; c.pass < passes; c.pass, c.next = c.pass+1, 0 {
		for ; c.next < len(candidates); c.next++ {
			p := candidates[c.next]
			if !slices.Contains(e.share.holders(p), from.id) || !e.share.canTransfer(p, from, to) {
				continue
			}
			c.possible = true
			if acceptableInPass(c.pass, e.ofTopic[topicOnBroker{p.topic, from.id}], e.ofTopic[topicOnBroker{p.topic, to.id}]) {
				return p
			}
		}
		if !c.possible {
			break
		}
	}
	return nil
}

func (e *equalizer) buildIndexes() {
	e.candidates = map[*broker][]*partition{}
	e.ofTopic = map[topicOnBroker]int{}
	e.cursors = map[[2]*broker]*cursor{}
	moving := map[*broker][]*partition{}
	for i := range e.partitions {
		p, lists := &e.partitions[i], e.candidates
		if p.Reassigning() {
			lists = moving
		}
		movable := e.movable(p)
		for _, id := range e.share.holders(p) {
			e.ofTopic[topicOnBroker{p.topic, id}]++
			if movable {
				lists[e.broker(id)] = append(lists[e.broker(id)], p)
			}
		}
	}
	// Each broker's list gets a different, fixed order. With one order for all, the old brokers would
	// give up the same partitions. New brokers would then share no partition with old ones, and could
	// take no leaderships from them.
	for _, b := range e.ready {
		candidates := e.candidates[b]
		rand.New(rand.NewPCG(uint64(b.id), 0)).Shuffle(len(candidates), func(i, j int) {
			candidates[i], candidates[j] = candidates[j], candidates[i]
		})
		// Partitions that are already moving go last, because they must wait for that move.
		e.candidates[b] = append(candidates, moving[b]...)
	}
}
