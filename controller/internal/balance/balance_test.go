package balance

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/ottla-dev/ottla/controller/internal/placement"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// A cluster is metadata in which a move takes no time.
type cluster struct {
	t     testing.TB
	image *metadata.Image
	Conditions
}

func newCluster(t testing.TB, racks ...string) *cluster {
	c := &cluster{t: t, image: metadata.Empty(), Conditions: Conditions{Rebuild: true, Optional: true}}
	c.apply(&metadata.CreateCluster{ClusterID: "test", Level: 1})
	c.join(racks...)
	return c
}

func (c *cluster) apply(records ...metadata.Record) {
	var err error
	c.image, err = c.image.Apply(c.image.Index()+1, records)
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) join(racks ...string) {
	for _, rack := range racks {
		c.apply(&metadata.PutBroker{Broker: metadata.Broker{ID: int32(len(c.image.Brokers()) + 1), Rack: rack}})
	}
}

func (c *cluster) change(id int32, change func(*metadata.Broker)) {
	b := *c.image.Broker(id)
	change(&b)
	c.apply(&metadata.PutBroker{Broker: b})
}

func (c *cluster) add(partitions ...metadata.Partition) {
	n := c.image.TopicCount()
	id := protocol.TopicID{byte(n), byte(n >> 8), 1}
	records := []metadata.Record{&metadata.CreateTopic{Name: fmt.Sprint("t", n), ID: id}}
	for i, p := range partitions {
		records = append(records, &metadata.PutPartition{TopicID: id, Index: int32(i), Partition: p})
	}
	c.apply(records...)
}

func inSync(replicas ...int32) metadata.Partition {
	return metadata.Partition{Leader: replicas[0], Replicas: replicas, ISR: replicas}
}

// create places a topic as the controller does.
func (c *cluster) create(count, factor int) {
	var brokers []placement.Broker
	for _, b := range c.image.Brokers() {
		brokers = append(brokers, placement.Broker{ID: b.ID, Rack: b.Rack})
	}
	var partitions []metadata.Partition
	for _, replicas := range placement.New(brokers, nil, c.image.PartitionCount()).Add(count, factor) {
		partitions = append(partitions, inSync(replicas...))
	}
	c.add(partitions...)
}

// balanceUntilDone makes plans until one has no move. It checks each move, and returns them all.
func (c *cluster) balanceUntilDone() (made []Move) {
	c.t.Helper()
	for range 10 {
		before := len(made)
		for m := range Plan(c.image, c.Conditions) {
			if m.Obstacle == "" {
				c.make(m)
				made = append(made, m)
			}
		}
		if len(made) == before {
			return made
		}
	}
	c.t.Fatalf("the plans do not end: the last move is %+v", made[len(made)-1])
	return nil
}

func (c *cluster) make(m Move) {
	c.t.Helper()
	p := *c.image.TopicByID(m.Topic.ID).Partition(m.Partition)
	if flaw := c.flaw(&p, m); flaw != "" {
		c.t.Fatalf("%s: %+v of %+v", flaw, m, p)
	}
	p.ISR = slices.DeleteFunc(slices.Clone(m.To), func(id int32) bool {
		return slices.Contains(p.Replicas, id) && !slices.Contains(p.ISR, id)
	})
	p.Replicas, p.Epoch = m.To, p.Epoch+1
	if len(p.Replicas) == p.Factor {
		p.Factor = 0
	}
	c.apply(&metadata.PutPartition{TopicID: m.Topic.ID, Index: m.Partition, Partition: p})
}

func (c *cluster) flaw(p *metadata.Partition, m Move) string {
	added, removed := minus(m.To, m.From), minus(m.From, m.To)
	switch {
	case !slices.Equal(m.From, p.Replicas), slices.Equal(m.From, m.To):
		return "it does not start from the replicas, or changes nothing"
	case len(slices.Compact(slices.Sorted(slices.Values(m.To)))) < len(m.To):
		return "a broker has two replicas"
	case p.Leader == metadata.NoLeader:
		return "there is nothing to copy from"
	case slices.ContainsFunc(added, func(id int32) bool { return !c.ready(id) }):
		return "a broker that is down or draining gets a replica"
	case p.Factor == 0 && len(m.To) != len(m.From), len(m.To) < min(p.Factor, len(m.From)):
		return "the replication factor is wrong"
	case !m.Reason.Optional():
		if p.Factor == 0 && slices.ContainsFunc(removed, func(id int32) bool { return !c.leaving(id) }) {
			return "a replica moves that need not"
		}
	case p.Pinned, len(p.ISR) < len(p.Replicas):
		return "a pinned or weakened partition moves"
	case c.crowding(m.To) > c.crowding(m.From):
		return "a rack gets more crowded"
	case len(added) > 1, m.Reason == metadata.MoveLeaders && len(added) > 0:
		return "too much is copied"
	}
	return ""
}

func (c *cluster) ready(id int32) bool { return c.image.Broker(id).Active() && !c.leaving(id) }

func (c *cluster) leaving(id int32) bool {
	return c.image.Broker(id).Draining || slices.Contains(c.Gone, id)
}

// crowding is the number of pairs of replicas that share a rack.
func (c *cluster) crowding(replicas []int32) (pairs int) {
	for i, a := range replicas {
		for _, b := range replicas[:i] {
			if c.image.Broker(a).Rack == c.image.Broker(b).Rack {
				pairs++
			}
		}
	}
	return pairs
}

func minus(ids, others []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return slices.Contains(others, id) })
}

// counts returns what each ready broker has of the topics.
func (c *cluster) counts(topics ...*metadata.Topic) (replicas, leaders map[int32]int) {
	replicas, leaders = map[int32]int{}, map[int32]int{}
	for _, b := range c.image.Brokers() {
		if c.ready(b.ID) {
			replicas[b.ID], leaders[b.ID] = 0, 0
		}
	}
	if topics == nil {
		topics = slices.Collect(c.image.Topics())
	}
	for _, t := range topics {
		for _, p := range t.Partitions() {
			leaders[p.Replicas[0]]++
			for _, id := range p.Replicas {
				replicas[id]++
			}
		}
	}
	return replicas, leaders
}

func (c *cluster) mustBeEven() {
	c.t.Helper()
	replicas, leaders := c.counts()
	for _, counts := range []map[int32]int{replicas, leaders} {
		all, total := slices.Sorted(maps.Values(counts)), 0
		for _, n := range all {
			total += n
		}
		least, most, mean := all[0], all[len(all)-1], float64(total)/float64(len(all))
		if most-least > 1 && (float64(most) > 1.0501*mean || float64(least) < 0.9499*mean) {
			c.t.Fatalf("uneven: replicas %v, leaders %v", replicas, leaders)
		}
	}
}

func eachSeed(t *testing.T, test func(*testing.T, *rand.Rand)) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { test(t, rand.New(rand.NewPCG(seed, 0))) })
	}
}

func TestNewBrokersGetTheirShareByTheFewestCopies(t *testing.T) {
	eachSeed(t, func(t *testing.T, random *rand.Rand) {
		racks := [][]string{{""}, {"a", "b", "c"}}[random.IntN(2)]
		c := newCluster(t, slices.Repeat(racks, 3/len(racks)+random.IntN(2))...)
		factor := 1 + random.IntN(3)
		for range 1 + random.IntN(8) {
			c.create(1+random.IntN(30), factor)
		}
		c.balanceUntilDone()
		c.join(slices.Repeat(racks, 1+random.IntN(2))...)
		before, _ := c.counts()
		copies := 0
		for _, m := range c.balanceUntilDone() {
			copies += len(minus(m.To, m.From))
		}
		c.mustBeEven()
		after, _ := c.counts()
		gained := 0
		for id := range after {
			gained += max(after[id]-before[id], 0)
		}
		if copies != gained {
			t.Errorf("%d copies led from %v to %v", copies, before, after)
		}
	})
}

// disorder returns a cluster with any placement, and brokers and partitions in any state.
func disorder(t *testing.T, random *rand.Rand) *cluster {
	c, brokers := newCluster(t), 2+random.IntN(7)
	racks := [][]string{{""}, {"a", "b"}, {"a", "b", "c"}, {"a", "a", "b", "c", "d"}}[random.IntN(4)]
	for id := range int32(brokers) {
		c.join(racks[random.IntN(len(racks))])
		c.change(id+1, func(b *metadata.Broker) { b.Fenced, b.Draining = random.IntN(6) == 0, random.IntN(8) == 0 })
		if c.image.Broker(id+1).Fenced && random.IntN(3) > 0 {
			c.Gone = append(c.Gone, id+1)
		}
	}
	for range 1 + random.IntN(5) {
		factor, wanted := 1+random.IntN(min(4, brokers)), random.IntN(5)*random.IntN(2)
		partitions := make([]metadata.Partition, 1+random.IntN(20))
		for i := range partitions {
			p := metadata.Partition{Leader: metadata.NoLeader, Pinned: random.IntN(5) == 0}
			for _, n := range random.Perm(max(factor, brokers-random.IntN(3)))[:factor] {
				id := int32(n + 1)
				p.Replicas = append(p.Replicas, id)
				if c.image.Broker(id).Active() && random.IntN(20) > 0 {
					p.Leader, p.ISR = id, append(p.ISR, id)
				}
			}
			if wanted != factor {
				p.Factor = wanted
			}
			partitions[i] = p
		}
		c.add(partitions...)
	}
	return c
}

func TestAnyClusterConvergesSafelyAndMakesEveryPossibleMove(t *testing.T) {
	eachSeed(t, func(t *testing.T, random *rand.Rand) {
		c := disorder(t, random)
		if a, b := slices.Collect(Plan(c.image, c.Conditions)), slices.Collect(Plan(c.image, c.Conditions)); fmt.Sprint(a) != fmt.Sprint(b) {
			t.Fatalf("two plans differ:\n%v\n%v", a, b)
		}
		c.balanceUntilDone()
		var ready []int32
		for _, b := range c.image.Brokers() {
			if c.ready(b.ID) {
				ready = append(ready, b.ID)
			}
		}
		unmet := 0
		for topic := range c.image.Topics() {
			for i, p := range topic.Partitions() {
				spares := minus(ready, p.Replicas)
				if p.Factor != 0 || slices.ContainsFunc(p.Replicas, c.leaving) {
					unmet++
					if p.Leader != metadata.NoLeader && len(spares) > 0 {
						t.Fatalf("%s-%d is left as %+v, though %v are free", topic.Name, i, p, spares)
					}
				} else if !p.Pinned && len(p.ISR) == len(p.Replicas) {
					c.mustSpanRacks(p.Replicas, spares)
				}
			}
		}
		if blocked := slices.Collect(Plan(c.image, c.Conditions)); len(blocked) != unmet {
			t.Errorf("%d partitions have unmet needs, and the plan names %v", unmet, blocked)
		}
	})
}

func (c *cluster) mustSpanRacks(replicas, spares []int32) {
	c.t.Helper()
	for _, from := range replicas {
		for _, to := range spares {
			if c.crowding(replaced(replicas, from, to)) < c.crowding(replicas) {
				c.t.Fatalf("%v would span more racks with %d for %d", replicas, to, from)
			}
		}
	}
}

func TestARequiredMoveKeepsTheRacksThatItCan(t *testing.T) {
	c := newCluster(t, "a", "b", "c", "a", "c")
	c.add(inSync(1, 2, 3), inSync(5), inSync(5))
	c.change(3, func(b *metadata.Broker) { b.Draining = true })
	c.Optional = false
	if made := c.balanceUntilDone(); len(made) != 1 || !slices.Equal(made[0].To, []int32{1, 2, 5}) {
		t.Errorf("the moves are %+v", made)
	}
}

func TestANewBrokerGetsAPartOfEachTopic(t *testing.T) {
	c := newCluster(t, "", "", "")
	for _, count := range []int{50, 12, 12, 200, 8} {
		c.create(count, 3)
	}
	c.join("")
	c.balanceUntilDone()
	for topic := range c.image.Topics() {
		replicas, leaders := c.counts(topic)
		if n := int(topic.PartitionCount()); replicas[4] < n/2 || replicas[4] > n*7/8 || leaders[4] < n/8 {
			t.Errorf("of the %d partitions of %s: replicas %v, leaders %v", n, topic.Name, replicas, leaders)
		}
	}
}

func TestLeadersPassThroughABrokerThatHasItsShare(t *testing.T) {
	c := newCluster(t, "", "", "")
	c.add(inSync(1, 2), inSync(1), inSync(2, 3))
	l := newLayout(c.image, c.Conditions)
	l.equalize(leaderShare{l}, func(m Move) bool { c.make(m); return true })
	if _, leaders := c.counts(); leaders[1] != 1 || leaders[3] != 1 {
		t.Errorf("the leaders are %v", leaders)
	}
}

func TestASmallDifferenceMovesNothing(t *testing.T) {
	c := newCluster(t, "", "", "")
	c.create(300, 1)
	c.add(inSync(1), inSync(1), inSync(1), inSync(1))
	if made := c.balanceUntilDone(); len(made) > 0 {
		t.Errorf("104, 100 and 100 replicas gave %+v", made)
	}
}

func large(t testing.TB, partitions int) *cluster {
	c := newCluster(t, "a", "b", "c", "a", "b", "c")
	for range partitions / 50 {
		c.create(50, 3)
	}
	return c
}

func TestAPlanWithNothingToDoAllocatesNothingForEachPartition(t *testing.T) {
	c := large(t, 5000)
	allocations := testing.AllocsPerRun(1, func() {
		for m := range Plan(c.image, c.Conditions) {
			t.Fatalf("a fresh placement has the move %+v", m)
		}
	})
	if allocations > 100 {
		t.Errorf("%v allocations for %d partitions", allocations, c.image.PartitionCount())
	}
}

func BenchmarkPlan(b *testing.B) {
	for _, partitions := range []int{5000, 50_000} {
		b.Run(fmt.Sprint("partitions=", partitions), func(b *testing.B) {
			c := large(b, partitions)
			b.Run("even", c.planUpTo(0))
			c.join("a", "b", "c")
			b.Run("next moves", c.planUpTo(24))
			b.Run("all moves", c.planUpTo(partitions*3))
		})
	}
}

func (c *cluster) planUpTo(limit int) func(*testing.B) {
	return func(b *testing.B) {
		for b.Loop() {
			n := 0
			for range Plan(c.image, c.Conditions) {
				n++
				if n >= limit {
					break
				}
			}
		}
	}
}
