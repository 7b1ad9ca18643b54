package balance

import (
	"cmp"
	"slices"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// spanRacks moves a replica out of any rack that has at least two more of a partition's replicas than
// another rack. It does nothing while some broker has no rack, because that broker could be anywhere.
func (l *layout) spanRacks(yield func(Move) bool) bool {
	if slices.ContainsFunc(l.ready, func(b *broker) bool { return b.rack == "" }) {
		return true
	}
	for i := range l.partitions {
		for p := &l.partitions[i]; ; {
			from := l.mostCrowded(p.replicas)
			crowd := l.inRack(p.replicas, from.rack)
			if crowd < 2 || !l.movable(p) {
				break
			}
			to := l.bestAddition(p, p.replicas)
			if to == nil || crowd-l.inRack(p.replicas, to.rack) < 2 {
				break
			}
			m := l.move(p, replaced(p.replicas, from.id, to.id), metadata.MoveRacks)
			if !yield(m) {
				return false
			}
		}
	}
	return true
}

// mostCrowded finds the rack that has most of the replicas. Of those in that rack, it returns the broker
// with the most replicas overall.
func (l *layout) mostCrowded(replicas []int32) *broker {
	return l.broker(slices.MaxFunc(replicas, func(x, y int32) int {
		a, b := l.broker(x), l.broker(y)
		return cmp.Or(
			cmp.Compare(l.inRack(replicas, a.rack), l.inRack(replicas, b.rack)),
			cmp.Compare(a.replicas, b.replicas))
	}))
}
