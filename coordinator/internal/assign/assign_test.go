package assign

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/ottla-dev/ottla/protocol"
)

// A group is the input of an assignor.
type group struct {
	members []Member
	topics  map[string]Topic
	random  *rand.Rand
	joined  int
}

func newGroup(seed uint64, topics int, partitions func(*rand.Rand) int32) *group {
	g := &group{topics: map[string]Topic{}, random: rand.New(rand.NewPCG(seed, 0))}
	for t := range topics {
		g.topics[fmt.Sprint("t", t)] = Topic{
			protocol.TopicID{byte(t), byte(t >> 8), 1}, partitions(g.random),
		}
	}
	return g
}

func smallGroup(seed uint64) *group {
	return newGroup(seed, 1+int(seed%6), func(r *rand.Rand) int32 { return 1 + r.Int32N(12) })
}

// join adds members that each subscribe to a topic with the given probability.
func (g *group) join(count int, probability float64) {
	names := slices.Sorted(maps.Keys(g.topics))
	for range count {
		g.joined++
		g.members = append(g.members, Member{
			ID: fmt.Sprint("m", g.joined),
			Topics: slices.DeleteFunc(slices.Clone(names),
				func(string) bool { return g.random.Float64() >= probability }),
		})
	}
}

// change makes one random change to the members or the topics.
func (g *group) change(probability float64) {
	name := fmt.Sprint("t", g.random.IntN(len(g.topics)))
	switch topic := g.topics[name]; g.random.IntN(6) {
	case 0:
		topic.Partitions += g.random.Int32N(5)
		g.topics[name] = topic
	case 1:
		topic.ID[2]++ // deleted and created again
		g.topics[name] = topic
	case 2:
		if len(g.members) > 1 {
			i := g.random.IntN(len(g.members))
			g.members = slices.Delete(g.members, i, i+1)
		}
	default:
		g.join(1+g.random.IntN(2), probability)
	}
}

// assign makes the result the members' current partitions, and returns how many changed hands.
func (g *group) assign(assignor Assignor) (moved int) {
	for i, target := range assignor(g.members, g.topics) {
		moved += len(g.existing(g.members[i].Current).Without(target))
		g.members[i].Current = target
	}
	return moved
}

func (g *group) existing(s Set) Set {
	kept, _ := s.Split(func(p Partition) bool { return g.name(p) != "" })
	return kept
}

func (g *group) name(p Partition) string {
	for name, topic := range g.topics {
		if topic.ID == p.Topic && p.Index >= 0 && p.Index < topic.Partitions {
			return name
		}
	}
	return ""
}

func (g *group) checkComplete(t *testing.T) {
	t.Helper()
	owned, wanted, total := map[Partition]bool{}, map[string]bool{}, 0
	for _, m := range g.members {
		for _, p := range m.Current {
			if owned[p] || !slices.Contains(m.Topics, g.name(p)) {
				t.Fatalf("%s got %v, which is owned already or not subscribed to: %+v", m.ID, p, g)
			}
			owned[p] = true
		}
		for _, name := range m.Topics {
			if !wanted[name] {
				wanted[name], total = true, total+int(g.topics[name].Partitions)
			}
		}
	}
	if len(owned) != total {
		t.Fatalf("%d of %d partitions are assigned: %+v", len(owned), total, g)
	}
}

// checkEven fails if a chain of members could pass partitions along to one with two fewer.
func (g *group) checkEven(t *testing.T) {
	t.Helper()
	for i, from := range g.members {
		for reached, n := []int{i}, 0; n < len(reached); n++ {
			for j, to := range g.members {
				wants := func(p Partition) bool { return slices.Contains(to.Topics, g.name(p)) }
				if slices.Contains(reached, j) || !slices.ContainsFunc(g.members[reached[n]].Current, wants) {
					continue
				}
				reached = append(reached, j)
				if len(from.Current)-len(to.Current) >= 2 {
					t.Fatalf("%s could relieve %s: %+v", to.ID, from.ID, g)
				}
			}
		}
	}
}

// fewestMoves is what any even result must move, if all members subscribe alike.
func (g *group) fewestMoves() (moves int) {
	total := 0
	for _, topic := range g.topics {
		total += int(topic.Partitions)
	}
	share, longer := total/len(g.members), total%len(g.members)
	for _, m := range g.members {
		if excess := len(g.existing(m.Current)) - share; excess > 0 && longer > 0 {
			moves, longer = moves+excess-1, longer-1
		} else {
			moves += max(excess, 0)
		}
	}
	return moves
}

func TestUniformMovesOnlyWhatItMust(t *testing.T) {
	for seed := range uint64(100) {
		g := smallGroup(seed)
		g.join(1, 1)
		for range 15 {
			want := g.fewestMoves()
			if moved := g.assign(Uniform); moved != want {
				t.Fatalf("seed %d: moved %d partitions where %d would do", seed, moved, want)
			}
			g.checkComplete(t)
			g.checkEven(t)
			g.change(1)
		}
	}
}

func TestUniformIsEvenAndStableUnderMixedSubscriptions(t *testing.T) {
	for seed := range uint64(150) {
		g := smallGroup(seed)
		for range 12 {
			g.change(0.4)
			g.assign(Uniform)
			g.checkComplete(t)
			g.checkEven(t)
			if moved := g.assign(Uniform); moved != 0 {
				t.Fatalf("seed %d: moved %d partitions although nothing changed", seed, moved)
			}
		}
	}
}

func TestUniformGivesANewcomerSomeOfEveryTopic(t *testing.T) {
	g := newGroup(0, 3, func(*rand.Rand) int32 { return 8 })
	for range 2 {
		g.join(1, 1)
		g.assign(Uniform)
	}
	var counts []int
	for _, indexes := range g.members[1].Current.ByTopic() {
		counts = append(counts, len(indexes))
	}
	if !slices.Equal(counts, []int{4, 4, 4}) {
		t.Fatalf("the newcomer got %v", g.members[1].Current)
	}
}

func TestAssignorsCorrectAnInvalidCurrentAssignment(t *testing.T) {
	for _, name := range []string{"uniform", "range"} {
		for seed := range uint64(50) {
			g := smallGroup(seed)
			g.join(4, 0.7)
			for i := range g.members {
				var claimed []Partition
				for range 10 {
					claimed = append(claimed, Partition{
						protocol.TopicID{byte(g.random.IntN(7)), 0, 1}, g.random.Int32N(16) - 2,
					})
				}
				g.members[i].Current = NewSet(claimed)
				g.members[i].Topics = append(g.members[i].Topics, "absent")
			}
			if first := Named(name)(g.members, g.topics); !reflect.DeepEqual(first, Named(name)(g.members, g.topics)) {
				t.Fatalf("%s, seed %d: two runs differ", name, seed)
			}
			g.assign(Named(name))
			g.checkComplete(t)
		}
	}
}

func TestRangeSplitsEqualTopicsAlikeWithStaticMembersFirst(t *testing.T) {
	g := newGroup(0, 2, func(*rand.Rand) int32 { return 7 })
	g.join(3, 1)
	g.members[2].InstanceID = new("static")
	g.assign(Range)
	for i, want := range [][]int32{{3, 4}, {5, 6}, {0, 1, 2}} {
		got := slices.Collect(maps.Values(maps.Collect(g.members[i].Current.ByTopic())))
		if !reflect.DeepEqual(got, [][]int32{want, want}) {
			t.Errorf("member %d got %v, want %v of each topic", i, got, want)
		}
	}
}

// BenchmarkAssign gives 10,000 partitions in 100 topics to 1,000 members.
func BenchmarkAssign(b *testing.B) {
	for _, name := range []string{"uniform", "range"} {
		for _, subscriptions := range []struct {
			name        string
			probability float64
		}{{"alike", 1}, {"mixed", 0.05}} {
			for _, before := range []int{0, 1, 999} {
				b.Run(fmt.Sprintf("%s/%s/from-%d-members", name, subscriptions.name,
					before), func(b *testing.B) {
					g := newGroup(0, 100, func(*rand.Rand) int32 { return 100 })
					g.join(before, subscriptions.probability)
					g.assign(Named(name))
					g.join(1000-before, subscriptions.probability)
					for b.Loop() {
						Named(name)(g.members, g.topics)
					}
					b.ReportMetric(float64(g.assign(Named(name))), "moved")
				})
			}
		}
	}
}
