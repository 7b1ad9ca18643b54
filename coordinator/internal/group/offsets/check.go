package offsets

import (
	"fmt"
	"maps"
)

// Check recomputes the store's count and its index of transactions, and returns an error if they differ
// from the maintained ones. Tests call it after every step.
func (s *Store) Check() error {
	count, transactions := 0, map[int64]map[Key]struct{}{}
	for id := range s.groups {
		for _, key := range s.Keys(id) {
			count++
			for _, staged := range s.get(key).staged {
				if transactions[staged.producerID] == nil {
					transactions[staged.producerID] = map[Key]struct{}{}
				}
				transactions[staged.producerID][key] = struct{}{}
			}
		}
	}
	if !maps.EqualFunc(transactions, s.transactions, maps.Equal) {
		return fmt.Errorf("the groups have staged %v, the store %v", transactions, s.transactions)
	}
	if count != s.count {
		return fmt.Errorf("the groups have %d offsets, the store %d", count, s.count)
	}
	return nil
}

// String prints all that a replay must restore.
func (s *Store) String() string { return fmt.Sprint(s.groups) }
