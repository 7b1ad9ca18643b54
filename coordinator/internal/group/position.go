package group

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A position is what the log holds for one group and partition: the committed offset, if there is
// one, and the offsets in open transactions. A tombstone removes all of them.
type position struct {
	value     kmsg.OffsetCommitValue
	committed bool
	staged    []stagedOffset // in log order, at most one for each producer
}

// commit sets the offset from a record that follows the first earlier staged ones in the log.
func (p *position) commit(value kmsg.OffsetCommitValue, earlier int) {
	p.value, p.committed = value, true
	for i := range earlier {
		p.staged[i].overtaken = true
	}
}

// awaits reports whether an open transaction holds an offset that is not orphaned.
func (p position) awaits(orphaned func(kmsg.OffsetCommitValue) bool) bool {
	return slices.ContainsFunc(p.staged, func(o stagedOffset) bool { return !orphaned(o.value) })
}

// all reports whether every offset, committed or staged, passes the test.
func (p position) all(test func(kmsg.OffsetCommitValue) bool) bool {
	return (!p.committed || test(p.value)) && !p.awaits(test)
}

// setPosition stores p, or forgets the partition if p holds nothing.
func (s *State) setPosition(g *group, topic string, partition int32, p position) {
	before := len(g.offsets[topic])
	defer func() { s.positions += len(g.offsets[topic]) - before }()
	if !p.committed && len(p.staged) == 0 {
		if delete(g.offsets[topic], partition); len(g.offsets[topic]) == 0 {
			delete(g.offsets, topic)
		}
		return
	}
	if g.offsets[topic] == nil {
		g.offsets[topic] = map[int32]position{}
	}
	g.offsets[topic][partition] = p
}
