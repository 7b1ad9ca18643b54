package balance

import (
	"cmp"
	"slices"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// planRequired yields the moves that must be made even for pinned partitions. For each that cannot be
// made in full, it yields a Move with an Obstacle. It reports false if yield has asked it to stop.
func (l *layout) planRequired(yield func(Move) bool) bool {
	var byReason [metadata.MoveFactor + 1][]*partition
	for _, partitions := range [][]partition{l.partitions, l.deleted} {
		for i := range partitions {
			p := &partitions[i]
			if reason := l.requiredReason(p); reason != 0 {
				byReason[reason] = append(byReason[reason], p)
			}
		}
	}
	// Rebuild the partitions with the smallest ISR first, because they are nearest to losing data.
	slices.SortStableFunc(byReason[metadata.MoveRebuild], func(a, b *partition) int {
		return cmp.Compare(len(a.ISR), len(b.ISR))
	})
	for _, p := range slices.Concat(byReason[:]...) {
		obstacle := "too few brokers are running to take its replicas"
		if p.Leader == metadata.NoLeader {
			obstacle = "it has no leader to copy from"
		} else if p.Reassigning() && p.Move == metadata.MoveManual {
			obstacle = "a manual reassignment of it is in progress"
		} else if to := l.requiredReplicas(p); !slices.Equal(to, p.replicas) {
			m := l.move(p, to, l.requiredReason(p))
			if !yield(m) {
				return false
			}
		}
		unmet := Move{Topic: p.topic, Partition: p.index, From: p.replicas, Reason: l.requiredReason(p), Obstacle: obstacle}
		if unmet.Reason != 0 && !yield(unmet) {
			return false
		}
	}
	return true
}

// requiredReason returns the most urgent reason for which p must move, or zero.
func (l *layout) requiredReason(p *partition) (reason metadata.MoveReason) {
	if p.Factor != 0 && p.Factor != len(p.replicas) && !p.topic.Deleted() {
		reason = metadata.MoveFactor
	}
	for _, id := range p.replicas {
		if leaving := l.broker(id).leaving; leaving != 0 && (reason == 0 || leaving < reason) {
			reason = leaving
		}
	}
	return reason
}

// requiredReplicas returns the replicas that p should have: none on a broker that is gone or draining,
// and as many as its replication factor. It gets as close to that as the available brokers allow.
func (l *layout) requiredReplicas(p *partition) []int32 {
	factor := cmp.Or(p.Factor, len(p.replicas))
	if p.topic.Deleted() {
		// A deleted topic must not keep the cluster from shrinking, so its factor may fall.
		factor = min(len(p.replicas), max(l.nonDraining, 1))
	}
	to := slices.Clone(p.replicas)
	for len(to) > factor {
		i := slices.Index(to, l.mostDispensable(p, to))
		to = slices.Delete(to, i, i+1)
	}
	for _, leaving := range []metadata.MoveReason{metadata.MoveRebuild, metadata.MoveDrain} {
		for i, id := range to {
			if l.broker(id).leaving != leaving {
				continue
			}
			if b := l.bestAddition(p, to); b != nil {
				to[i] = b.id
			}
		}
	}
	for len(to) < factor {
		b := l.bestAddition(p, to)
		if b == nil {
			break
		}
		to = append(to, b.id)
	}
	return to
}

// mostDispensable picks the replica to drop. It prefers, in this order, one that must leave anyway, one
// outside the ISR, one in a crowded rack, one that is not the preferred leader, and one on a fuller
// broker.
func (l *layout) mostDispensable(p *partition, replicas []int32) int32 {
	return slices.MaxFunc(replicas, func(x, y int32) int {
		a, b := l.broker(x), l.broker(y)
		return cmp.Or(
			compareBools(a.leaving != 0, b.leaving != 0),
			compareBools(!slices.Contains(p.ISR, x), !slices.Contains(p.ISR, y)),
			cmp.Compare(l.inRack(replicas, a.rack), l.inRack(replicas, b.rack)),
			compareBools(x != replicas[0], y != replicas[0]),
			cmp.Compare(a.replicas, b.replicas))
	})
}

// bestAddition picks a broker for another replica of p, or returns nil if none can take one. It prefers,
// in this order, the rack with the fewest replicas, a member of the ISR, and the emptiest broker. A
// member of the ISR is a candidate if a move in progress was about to drop it, and it already has the
// records.
func (l *layout) bestAddition(p *partition, replicas []int32) (best *broker) {
	for _, b := range l.ready {
		if !slices.Contains(replicas, b.id) && (best == nil || cmp.Or(
			cmp.Compare(l.inRack(replicas, b.rack), l.inRack(replicas, best.rack)),
			compareBools(!slices.Contains(p.ISR, b.id), !slices.Contains(p.ISR, best.id)),
			cmp.Compare(b.replicas, best.replicas)) < 0) {
			best = b
		}
	}
	return best
}

// compareBools puts false before true.
func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}
