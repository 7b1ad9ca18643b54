package history

import (
	"iter"
	"maps"
	"slices"
	"time"
)

// A partition is the check of one key's operations.
type partition struct {
	verdict  *Verdict
	key      Key
	ops      []Op
	forgiven time.Time // zero if the promise always held

	transactions map[int64]Transaction

	sends   map[int64]Op  // by value
	rank    map[int64]int // numbers the offsets known to hold a record, so gaps do not count
	rewound bool          // an excused loss may have moved the end of the log back
	trimmed int64         // records below this offset may have been deleted
}

func (p *partition) check() {
	p.applyTransactions()
	p.sends = map[int64]Op{}
	for op := range p.each(Write) {
		p.sends[op.Value] = op
	}
	for op := range p.each(Send) {
		for _, r := range op.Records {
			p.sends[r.Value] = op
		}
	}
	for op := range p.each(Trim) {
		p.trimmed = max(p.trimmed, op.Value)
	}
	p.checkOrigins()
	p.excuseLosses()
	p.checkPlaces()
	p.checkSurvival()
	p.checkPolls()
	p.checkSends()
	p.checkLatest()
	p.checkRegisters()
	p.checkOwners()
}

func (p *partition) report(class Class, format string, args ...any) {
	p.verdict.report(class, p.key, format, args...)
}

func (p *partition) each(kinds ...Kind) iter.Seq[Op] {
	return func(yield func(Op) bool) {
		for _, op := range p.ops {
			if slices.Contains(kinds, op.Kind) && !yield(op) {
				return
			}
		}
	}
}

// placed yields the records that successful operations of the given kinds saw at an offset.
func (p *partition) placed(kinds ...Kind) iter.Seq2[Op, Record] {
	return func(yield func(Op, Record) bool) {
		for op := range p.each(kinds...) {
			for _, r := range op.Records {
				if op.Outcome == OK && !yield(op, r) {
					return
				}
			}
		}
	}
}

// losable reports whether an operation's effect may have been lost beyond the promise.
func (p *partition) losable(op Op) bool { return !p.forgiven.IsZero() && !op.Start.After(p.forgiven) }

// checkOrigins demands that whatever was read was sent here, and neither refused nor aborted.
func (p *partition) checkOrigins() {
	for op, r := range p.placed(Send, Poll, Final, Scan) {
		switch send, sent := p.sends[r.Value]; {
		case op.Kind == Send:
			p.verdict.Acknowledged++
		case !sent:
			p.report(Phantom, "%v read value %d at offset %d", op, r.Value, r.Offset)
		case send.Outcome == Failed:
			p.report(AbortedRead, "%v read value %d, which failed for %v", op, r.Value, send)
		case p.early(op, send):
			p.report(PrecommittedRead, "%v read value %d of %v", op, r.Value, p.transactions[send.Transaction])
		case op.Kind == Poll:
			p.verdict.Polled++
		}
	}
}

// excuseLosses forgets every sighting of a losable record that no final read confirms, so that
// the other checks can be strict about the rest.
func (p *partition) excuseLosses() {
	if p.forgiven.IsZero() {
		return
	}
	survived, lost := map[Record]bool{}, map[Record]bool{}
	for _, r := range p.placed(Final) {
		survived[r] = true
	}
	for i, op := range p.ops {
		if op.Outcome != OK {
			continue
		}
		p.ops[i].Records = slices.DeleteFunc(slices.Clone(op.Records), func(r Record) bool {
			gone := !survived[r] && p.losable(p.sends[r.Value])
			if gone && len(survived) > 0 && r.Offset >= p.trimmed {
				lost[r] = true
			}
			p.rewound = p.rewound || gone
			return gone
		})
	}
	p.verdict.Excused += len(lost)
}

// checkPlaces demands that everyone agree on which value is at which offset.
func (p *partition) checkPlaces() {
	type sighting struct {
		Record
		by Op
	}
	atOffset, ofValue := map[int64]sighting{}, map[int64]sighting{}
	for op, r := range p.placed(Send, Poll, Final) {
		if first, ok := atOffset[r.Offset]; ok && first.Value != r.Value {
			p.report(InconsistentOffsets, "offset %d has value %d for %v and %d for %v",
				r.Offset, first.Value, first.by, r.Value, op)
		}
		if first, ok := ofValue[r.Value]; ok && first.Offset != r.Offset {
			p.report(Duplicate, "value %d is at offset %d for %v and %d for %v",
				r.Value, first.Offset, first.by, r.Offset, op)
		}
		atOffset[r.Offset], ofValue[r.Value] = sighting{r, op}, sighting{r, op}
	}
	p.rank = map[int64]int{}
	for i, offset := range slices.Sorted(maps.Keys(atOffset)) {
		p.rank[offset] = i
	}
}

// checkSurvival demands that what was acknowledged is read, and that what was read stays.
func (p *partition) checkSurvival() {
	read, furthest := map[int64]bool{}, int64(-1)
	for op, r := range p.placed(Poll, Final) {
		read[r.Value] = true
		// When the log has shrunk, a consumer waits beyond its end and misses what fills the gap.
		if op.Kind == Final || !p.rewound {
			furthest = max(furthest, r.Offset)
		}
	}
	finals := slices.Collect(p.each(Final))
	for op, r := range p.placed(Send) {
		switch {
		case read[r.Value] || r.Offset < p.trimmed:
		case r.Offset <= furthest:
			p.report(LostWrite, "value %d, acknowledged to %v at offset %d", r.Value, op, r.Offset)
		case len(finals) > 0:
			p.report(Unseen, "value %d, acknowledged to %v at offset %d", r.Value, op, r.Offset)
		}
	}
	for _, final := range finals {
		holds := map[int64]bool{}
		for _, r := range final.Records {
			holds[r.Value] = true
		}
		for op, r := range p.placed(Poll, Final) {
			if !holds[r.Value] && r.Offset >= p.trimmed {
				p.report(Vanished, "%v read value %d at offset %d, but not %v", op, r.Value, r.Offset, final)
			}
		}
		for trim := range p.each(Trim) {
			if trim.Outcome == OK && !p.losable(trim) && len(final.Records) > 0 && final.Records[0].Offset < trim.Value {
				p.report(Undeleted, "%v read offset %d, but %v deleted all below %d",
					final, final.Records[0].Offset, trim, trim.Value)
			}
		}
	}
}

// checkPolls demands that a consumer get each record once and in order.
func (p *partition) checkPolls() {
	position := map[string]int64{}
	for op := range p.each(Poll, Seek, Final) {
		// After a loss a consumer's position may lie beyond the end, or among newer records.
		if op.Kind != Poll || p.rewound {
			delete(position, op.Process)
		}
		skip, back := PollSkip, NonmonotonicPoll
		for _, r := range op.Records {
			last, ok := position[op.Process]
			if step := p.rank[r.Offset] - p.rank[last]; ok && step > 1 {
				p.report(skip, "%v went from offset %d to %d", op, last, r.Offset)
			} else if ok && step < 1 {
				p.report(back, "%v went from offset %d to %d", op, last, r.Offset)
			}
			position[op.Process] = r.Offset
			skip, back = IntPollSkip, IntNonmonotonicPoll
		}
	}
}

// checkSends demands that acknowledged records lie in the order in which they were sent. One
// whose outcome is unknown is exempt: its request may still be on its way.
func (p *partition) checkSends() {
	var acknowledged []Op
	previous := map[string]int64{}
	for op := range p.each(Send) {
		if op.Outcome != OK || len(op.Records) == 0 {
			continue
		}
		acknowledged = append(acknowledged, op)
		class := NonmonotonicSend
		for _, r := range op.Records {
			if last, ok := previous[op.Process]; ok && r.Offset <= last {
				p.report(class, "%v got offset %d after %d", op, r.Offset, last)
			}
			previous[op.Process], class = r.Offset, IntNonmonotonicSend
		}
	}
	slices.SortFunc(acknowledged, func(a, b Op) int { return int(a.Records[0].Offset - b.Records[0].Offset) })
	var newest Op // of those at lower offsets, the last to begin
	for _, op := range acknowledged {
		if op.End.Before(newest.Start) && op.Process != newest.Process {
			p.report(RealtimeSend, "%v got offset %d, and later %v got %d",
				op, op.Records[0].Offset, newest, newest.Records[0].Offset)
		}
		if op.Start.After(newest.Start) {
			newest = op
		}
	}
}

// checkLatest compares only one process's answers, since another may be asking a deposed leader.
func (p *partition) checkLatest() {
	previous := map[string]Op{}
	for op := range p.each(Latest) {
		if last, ok := previous[op.Process]; ok && op.Value < last.Value && p.forgiven.IsZero() {
			p.report(LatestRegressed, "%d for %v, then %d for %v", last.Value, last, op.Value, op)
		}
		previous[op.Process] = op
	}
}

// checkRegisters demands that a read see the last acknowledged write, or one that may have taken
// effect since. A write whose outcome is unknown may do so at any later time.
func (p *partition) checkRegisters() {
	writes := map[string][]Op{}
	for op := range p.each(Write) {
		writes[op.Register] = append(writes[op.Register], op)
	}
	for read := range p.each(Read) {
		var settled Op // the last write that was certainly in place when the read began
		for _, w := range writes[read.Register] {
			if w.Outcome == OK && !p.losable(w) && w.End.Before(read.Start) && w.Start.After(settled.Start) {
				settled = w
			}
		}
		explains := func(w Op) bool {
			current := w.Outcome == Unknown || w.Outcome == OK && !w.End.Before(settled.Start)
			return w.Value == read.Value && current && !w.Start.After(read.End)
		}
		if read.Value != settled.Value && !slices.ContainsFunc(writes[read.Register], explains) {
			p.report(StaleRead, "%v found %d in %s, but %v had written %d",
				read, read.Value, read.Register, settled, settled.Value)
		}
	}
}

// checkOwners demands that a group give each of its partitions to one member at a time.
func (p *partition) checkOwners() {
	owns := slices.SortedFunc(p.each(Own), func(a, b Op) int { return a.Start.Compare(b.Start) })
	longest := map[string]Op{} // of the ownerships begun so far, the last to end
	for _, op := range owns {
		other := longest[op.Register]
		if op.Start.Before(other.End) && op.Process != other.Process {
			p.report(DoubleOwner, "%s belonged to %v and to %v", op.Register, other, op)
		}
		if op.End.After(other.End) && !p.losable(op) {
			longest[op.Register] = op
		}
	}
}
