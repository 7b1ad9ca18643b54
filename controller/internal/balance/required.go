package balance

import (
	"cmp"
	"slices"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// require plans the moves that must be made, pinned or not. Like the other steps, it reports false
// if yield has.
func (l *layout) require(yield func(Move) bool) bool {
	var needy [metadata.MoveFactor + 1][]*partition
	for _, partitions := range [][]partition{l.partitions, l.deleted} {
		for i := range partitions {
			p := &partitions[i]
			if reason := l.need(p); reason != 0 {
				needy[reason] = append(needy[reason], p)
			}
		}
	}
	// Those with the fewest copies left are nearest to losing data.
	slices.SortStableFunc(needy[metadata.MoveRebuild], func(a, b *partition) int {
		return cmp.Compare(len(a.ISR), len(b.ISR))
	})
	for _, p := range slices.Concat(needy[:]...) {
		obstacle := "too few brokers are running to take its replicas"
		if p.Leader == metadata.NoLeader {
			obstacle = "it has no leader to copy from"
		} else if p.Reassigning() && p.Move == metadata.MoveManual {
			obstacle = "a manual reassignment of it is in progress"
		} else if to := l.mended(p); !slices.Equal(to, p.replicas) && !yield(l.move(p, to, l.need(p))) {
			return false
		}
		unmet := Move{Topic: p.topic, Partition: p.index, From: p.replicas, Reason: l.need(p), Obstacle: obstacle}
		if unmet.Reason != 0 && !yield(unmet) {
			return false
		}
	}
	return true
}

// need returns the most urgent reason for which p must move, or zero.
func (l *layout) need(p *partition) (reason metadata.MoveReason) {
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

// mended returns p's replicas with as many of its needs met as there are brokers for.
func (l *layout) mended(p *partition) []int32 {
	factor := cmp.Or(p.Factor, len(p.replicas))
	if p.topic.Deleted() { // which must not keep the cluster from shrinking
		factor = min(len(p.replicas), max(l.staying, 1))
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

// mostDispensable picks the replica to drop. The preferred leader stays if that costs no safety.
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

// bestAddition returns nil if no broker can take another replica of p. One that a move in progress
// was about to drop has the records already.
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
