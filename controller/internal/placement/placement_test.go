package placement

import (
	"fmt"
	"maps"
	"slices"
	"testing"
)

// brokersIn returns one broker for each letter, which is its rack. A capital is down.
func brokersIn(racks string) (brokers []Broker) {
	for i, letter := range racks {
		brokers = append(brokers, Broker{ID: int32(i), Rack: string(letter | 0x20), Down: letter < 'a'})
	}
	return brokers
}

// spread is the difference between the most and the least that a broker appears in
// indexes from..to of the lists.
func spread(brokers []Broker, lists [][]int32, from, to int) int {
	counts := map[int32]int{}
	for _, b := range brokers {
		counts[b.ID] = 0
	}
	for _, list := range lists {
		for _, id := range list[from:to] {
			counts[id]++
		}
	}
	values := slices.Collect(maps.Values(counts))
	return slices.Max(values) - slices.Min(values)
}

func TestReplicasSpanRacksAndAreEven(t *testing.T) {
	for _, layout := range []struct {
		racks string
		count int
		even  bool // racks of one size
	}{
		{"a", 1, true}, {"aaa", 1, true}, {"aaaaa", 1, true}, {"aaaaaaaa", 1, true}, {"abc", 3, true},
		{"aabb", 2, true}, {"aabbcc", 3, true}, {"abcdabcd", 4, true}, {"aaab", 2, false}, {"aaabbc", 3, false},
	} {
		brokers := brokersIn(layout.racks)
		for factor := 1; factor <= min(len(brokers), 4); factor++ {
			for count := 1; count <= 50; count++ {
				name := fmt.Sprintf("%d partitions of %d on %s", count, factor, layout.racks)
				lists := New(brokers, nil, count*7).Add(count, factor)
				for _, list := range lists {
					ids, racks := map[int32]bool{}, map[string]bool{}
					for _, id := range list {
						ids[id], racks[brokers[id].Rack] = true, true
					}
					if len(ids) != factor || len(racks) != min(factor, layout.count) {
						t.Fatalf("%s: %v", name, list)
					}
				}
				leaders, replicas := spread(brokers, lists, 0, 1), spread(brokers, lists, 0, factor)
				if leaders > 1 || layout.even && replicas > 2 {
					t.Fatalf("%s: leaders differ by %d and replicas by %d", name, leaders, replicas)
				}
			}
		}
	}
}

func TestSmallTopicsAreEvenTogether(t *testing.T) {
	brokers := brokersIn("aaaaa")
	var lists [][]int32
	for range 100 {
		lists = append(lists, New(brokers, nil, len(lists)).Add(1, 3)...)
	}
	if leaders, replicas := spread(brokers, lists, 0, 1), spread(brokers, lists, 0, 3); leaders+replicas > 2 {
		t.Errorf("leaders differ by %d and replicas by %d", leaders, replicas)
	}
}

func TestAFailoverIsSharedByTheSurvivors(t *testing.T) {
	for _, racks := range []string{"aaa", "aaaa", "aaaaa", "aaaaaa"} {
		brokers := brokersIn(racks)
		lists := New(brokers, nil, 0).Add(20*len(brokers)*(len(brokers)-1), 3)
		lists = slices.DeleteFunc(lists, func(list []int32) bool { return list[0] != 0 })
		if got := spread(brokers[1:], lists, 1, 2); got > 4 {
			t.Errorf("%d brokers: the successors' shares of 20 each differ by %d", len(brokers), got)
		}
	}
}

func TestABrokerThatIsDownIsTheLastResort(t *testing.T) {
	for _, c := range []struct {
		racks  string
		factor int
		used   bool
	}{{"Aaa", 2, false}, {"Aaa", 3, true}, {"Aabb", 2, false}, {"Abb", 2, true}} {
		for _, list := range New(brokersIn(c.racks), nil, 0).Add(10, c.factor) {
			if list[0] == 0 || slices.Contains(list, 0) != c.used {
				t.Errorf("factor %d on %s: %v", c.factor, c.racks, list)
			}
		}
	}
}

func TestExtendKeepsTheReplicasAndSpreadsTheLeaders(t *testing.T) {
	brokers := brokersIn("aaa")
	existing := slices.Repeat([][]int32{{1}}, 50)
	topic := New(brokers, existing, 0)
	var lists [][]int32
	for _, replicas := range existing {
		lists = append(lists, topic.Extend(replicas, 3))
	}
	if leaders, replicas := spread(brokers, lists, 0, 1), spread(brokers, lists, 0, 3); leaders > 1 || replicas > 0 {
		t.Errorf("leaders differ by %d and replicas by %d: %v", leaders, replicas, lists)
	}
}
