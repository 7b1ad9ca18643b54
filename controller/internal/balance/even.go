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

// An evening passes a share from the brokers that have most to those that have least. Each step
// narrows a gap of at least two, so it comes to an end.
type evening struct {
	*layout
	share share
	total int

	// These are built for the first step, so a cluster that is even costs nothing more.
	held    map[*broker][]*partition // what each may pass on
	ofTopic map[holding]int
	cursors map[[2]*broker]*cursor
}

type holding struct {
	topic  *metadata.Topic
	broker int32
}

// A cursor is how far one broker's partitions have been searched for another broker.
type cursor struct {
	pass, next int
	possible   bool // a partition was seen that could be passed, if only in a later pass
}

func (l *layout) even(s share, yield func(Move) bool) bool {
	e := evening{layout: l, share: s}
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
			if !yield(e.pass(route[i-1], route[i])) {
				return false
			}
		}
	}
	return true
}

func (e *evening) worthPassing(from, to *broker) bool {
	n, more, fewer := len(e.ready), e.share.of(from), e.share.of(to)
	return more-fewer >= 2 &&
		(100*n*more > (100+tolerancePercent)*e.total || 100*n*fewer < (100-tolerancePercent)*e.total)
}

// route returns the shortest chain of brokers along which from can pass one to a broker that needs
// it, or nil. takers has the neediest first.
func (e *evening) route(from *broker, takers []*broker) []*broker {
	if !e.worthPassing(from, takers[0]) {
		return nil
	}
	seen := map[*broker]bool{from: true}
	for routes := [][]*broker{{from}}; len(routes) > 0; routes = routes[1:] {
		route := routes[0]
		for _, to := range takers {
			arrived := e.worthPassing(from, to)
			if seen[to] || !arrived && !e.share.free() || e.find(route[len(route)-1], to) == nil {
				continue
			}
			longer := append(slices.Clip(route), to)
			if arrived {
				return longer
			}
			seen[to], routes = true, append(routes, longer)
		}
	}
	return nil
}

func (e *evening) pass(from, to *broker) Move {
	p := e.find(from, to)
	e.ofTopic[holding{p.topic, from.id}]--
	e.ofTopic[holding{p.topic, to.id}]++
	return e.move(p, e.share.passed(p, from, to), e.share.reason())
}

// passes is how often a broker's partitions are searched, each time with lower demands.
const passes = 4

// suits takes first from the topics that are most lopsided between two brokers, so that a new
// broker gets a part of each topic and not the whole of a few.
func suits(pass, giverHas, takerHas int) bool {
	gap := giverHas - takerHas
	return [passes]bool{gap >= 2 && giverHas > 2*takerHas, gap >= 2, gap >= 1, true}[pass]
}

// find returns the partition through which from had best pass one to to, or nil.
func (e *evening) find(from, to *broker) *partition {
	if e.held == nil {
		e.index()
	}
	c := e.cursors[[2]*broker{from, to}]
	if c == nil {
		c = new(cursor)
		e.cursors[[2]*broker{from, to}] = c
	}
	for held := e.held[from]; c.pass < passes; c.pass, c.next = c.pass+1, 0 {
		for ; c.next < len(held); c.next++ {
			p := held[c.next]
			if !slices.Contains(e.share.holders(p), from.id) || !e.share.canPass(p, from, to) {
				continue
			}
			c.possible = true
			if suits(c.pass, e.ofTopic[holding{p.topic, from.id}], e.ofTopic[holding{p.topic, to.id}]) {
				return p
			}
		}
		if !c.possible {
			break
		}
	}
	return nil
}

func (e *evening) index() {
	e.held, e.ofTopic, e.cursors = map[*broker][]*partition{}, map[holding]int{}, map[[2]*broker]*cursor{}
	moving := map[*broker][]*partition{}
	for i := range e.partitions {
		p, lists := &e.partitions[i], e.held
		if p.Reassigning() {
			lists = moving
		}
		movable := e.movable(p)
		for _, id := range e.share.holders(p) {
			e.ofTopic[holding{p.topic, id}]++
			if movable {
				lists[e.broker(id)] = append(lists[e.broker(id)], p)
			}
		}
	}
	// In one order for all, the brokers would give up the same partitions. New brokers would then
	// share none with old ones, and could take no leaderships from them.
	for _, b := range e.ready {
		held := e.held[b]
		rand.New(rand.NewPCG(uint64(b.id), 0)).Shuffle(len(held), func(i, j int) { held[i], held[j] = held[j], held[i] })
		e.held[b] = append(held, moving[b]...) // last, since a move of theirs has to wait
	}
}
