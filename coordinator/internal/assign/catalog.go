package assign

import (
	"iter"
	"maps"
	"math/bits"
	"slices"
)

// A catalog numbers the topics, so that a subscription can be stored and compared as a bit set.
type catalog struct {
	topics        []Topic    // sorted by name; a topic's number is its index here
	subscribers   []int      // the number of subscribers, by topic number
	subscriptions []topicSet // by member; consecutive members with equal subscriptions share one set
}

func newCatalog(members []Member, topics map[string]Topic) catalog {
	c := catalog{subscribers: make([]int, len(topics)), subscriptions: make([]topicSet, len(members))}
	numbers := make(map[string]int, len(topics))
	for t, name := range slices.Sorted(maps.Keys(topics)) {
		numbers[name] = t
		c.topics = append(c.topics, topics[name])
	}
	for first := 0; first < len(members); {
		names, set := members[first].Topics, newTopicSet(len(topics))
		end := first
		for ; end < len(members) && slices.Equal(members[end].Topics, names); end++ {
			c.subscriptions[end] = set
		}
		for _, name := range names {
			if t, exists := numbers[name]; exists {
				set.add(t)
				c.subscribers[t] += end - first
			}
		}
		first = end
	}
	return c
}

// A topicSet has a bit for each topic of a catalog.
type topicSet []uint64

func newTopicSet(topics int) topicSet { return make(topicSet, (topics+63)/64) }

func (s topicSet) add(t int)      { s[t/64] |= 1 << (t % 64) }
func (s topicSet) has(t int) bool { return s[t/64]&(1<<(t%64)) != 0 }

func (s topicSet) overlaps(other topicSet) bool {
	for i, word := range s {
		if word&other[i] != 0 {
			return true
		}
	}
	return false
}

func (s topicSet) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, word := range s {
			for ; word != 0; word &= word - 1 {
				if !yield(i*64 + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}
