package history

import (
	"iter"
	"maps"
	"slices"
	"time"
)

// A partition holds the state for checking the operations on one key.
type partition struct {
	result           *Result
	key              Key
	ops              []Op
	lossAllowedUntil time.Time // the time of the last AllowLoss, or zero

	transactions map[int64]Transaction

	sends   map[int64]Op  // by value
	rank    map[int64]int // numbers the offsets known to hold a record, so gaps do not count
	rewound bool          // an allowed loss may have moved the log end offset back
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
	p.dropAllowedLosses()
	p.checkOffsets()
	p.checkSurvival()
	p.checkPolls()
	p.checkSends()
	p.checkLatest()
	p.checkRegisters()
	p.checkOwners()
}

func (p *partition) addAnomaly(class Class, format string, args ...any) {
	p.result.addAnomaly(class, p.key, format, args...)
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

// records yields the records of the successful operations of the given kinds.
func (p *partition) records(kinds ...Kind) iter.Seq2[Op, Record] {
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

// mayBeLost reports whether op began before the last AllowLoss, so that its effect may be gone.
func (p *partition) mayBeLost(op Op) bool {
	return !p.lossAllowedUntil.IsZero() && !op.Start.After(p.lossAllowedUntil)
}

// checkOrigins checks that every record that was read was sent to this partition, and was neither
// refused nor aborted.
func (p *partition) checkOrigins() {
	for op, r := range p.records(Send, Poll, Final, Scan) {
		switch send, sent := p.sends[r.Value]; {
		case op.Kind == Send:
			p.result.Acknowledged++
		case !sent:
			p.addAnomaly(Phantom, "%v read value %d at offset %d", op, r.Value, r.Offset)
		case send.Outcome == Failed:
			p.addAnomaly(AbortedRead, "%v read value %d, which failed for %v", op, r.Value, send)
		case p.readBeforeCommit(op, send):
			p.addAnomaly(PrecommittedRead, "%v read value %d of %v", op, r.Value, p.transactions[send.Transaction])
		case op.Kind == Poll:
			p.result.Polled++
		}
	}
}

// dropAllowedLosses removes from all operations each record that was allowed to be lost and is in no
// final read. The other checks can then be strict about the remaining records.
func (p *partition) dropAllowedLosses() {
	if p.lossAllowedUntil.IsZero() {
		return
	}
	survived, lost := map[Record]bool{}, map[Record]bool{}
	for _, r := range p.records(Final) {
		survived[r] = true
	}
	for i, op := range p.ops {
		if op.Outcome != OK {
			continue
		}
		p.ops[i].Records = slices.DeleteFunc(slices.Clone(op.Records), func(r Record) bool {
			gone := !survived[r] && p.mayBeLost(p.sends[r.Value])
			if gone && len(survived) > 0 && r.Offset >= p.trimmed {
				lost[r] = true
			}
			p.rewound = p.rewound || gone
			return gone
		})
	}
	p.result.AllowedLosses += len(lost)
}

// checkOffsets checks that all operations agree on which value is at which offset.
func (p *partition) checkOffsets() {
	type observation struct {
		Record
		by Op
	}
	atOffset, ofValue := map[int64]observation{}, map[int64]observation{}
	for op, r := range p.records(Send, Poll, Final) {
		if first, ok := atOffset[r.Offset]; ok && first.Value != r.Value {
			p.addAnomaly(InconsistentOffsets, "offset %d has value %d for %v and %d for %v",
				r.Offset, first.Value, first.by, r.Value, op)
		}
		if first, ok := ofValue[r.Value]; ok && first.Offset != r.Offset {
			p.addAnomaly(Duplicate, "value %d is at offset %d for %v and %d for %v",
				r.Value, first.Offset, first.by, r.Offset, op)
		}
		atOffset[r.Offset], ofValue[r.Value] = observation{r, op}, observation{r, op}
	}
	p.rank = map[int64]int{}
	for i, offset := range slices.Sorted(maps.Keys(atOffset)) {
		p.rank[offset] = i
	}
}

// checkSurvival checks that every acknowledged record is read, and that every record that was read is
// still there in the end.
func (p *partition) checkSurvival() {
	read, furthest := map[int64]bool{}, int64(-1)
	for op, r := range p.records(Poll, Final) {
		read[r.Value] = true
		// After a truncation, a consumer may wait beyond the log end offset and miss the records that
		// are written below it. Its polls then prove nothing about lower offsets.
		if op.Kind == Final || !p.rewound {
			furthest = max(furthest, r.Offset)
		}
	}
	finals := slices.Collect(p.each(Final))
	for op, r := range p.records(Send) {
		switch {
		case read[r.Value] || r.Offset < p.trimmed:
		case r.Offset <= furthest:
			p.addAnomaly(LostWrite, "value %d, acknowledged to %v at offset %d", r.Value, op, r.Offset)
		case len(finals) > 0:
			p.addAnomaly(Unseen, "value %d, acknowledged to %v at offset %d", r.Value, op, r.Offset)
		}
	}
	for _, final := range finals {
		holds := map[int64]bool{}
		for _, r := range final.Records {
			holds[r.Value] = true
		}
		for op, r := range p.records(Poll, Final) {
			if !holds[r.Value] && r.Offset >= p.trimmed {
				p.addAnomaly(Vanished, "%v read value %d at offset %d, but not %v", op, r.Value, r.Offset, final)
			}
		}
		for trim := range p.each(Trim) {
			if trim.Outcome == OK && !p.mayBeLost(trim) && len(final.Records) > 0 && final.Records[0].Offset < trim.Value {
				p.addAnomaly(Undeleted, "%v read offset %d, but %v deleted all below %d",
					final, final.Records[0].Offset, trim, trim.Value)
			}
		}
	}
}

// checkPolls checks that a consumer gets each record once and in order.
func (p *partition) checkPolls() {
	lastOffset := map[string]int64{}
	for op := range p.each(Poll, Seek, Final) {
		// After a loss, a consumer's next offset may be beyond the log end offset, or among newer
		// records.
		if op.Kind != Poll || p.rewound {
			delete(lastOffset, op.Process)
		}
		skip, back := PollSkip, NonmonotonicPoll
		for _, r := range op.Records {
			last, ok := lastOffset[op.Process]
			if step := p.rank[r.Offset] - p.rank[last]; ok && step > 1 {
				p.addAnomaly(skip, "%v went from offset %d to %d", op, last, r.Offset)
			} else if ok && step < 1 {
				p.addAnomaly(back, "%v went from offset %d to %d", op, last, r.Offset)
			}
			lastOffset[op.Process] = r.Offset
			skip, back = IntPollSkip, IntNonmonotonicPoll
		}
	}
}

// checkSends checks that acknowledged records are stored in the order in which they were sent. A send
// whose outcome is unknown is exempt, because its request may still be in flight.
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
				p.addAnomaly(class, "%v got offset %d after %d", op, r.Offset, last)
			}
			previous[op.Process] = r.Offset
			class = IntNonmonotonicSend
		}
	}
	slices.SortFunc(acknowledged, func(a, b Op) int { return int(a.Records[0].Offset - b.Records[0].Offset) })
	var newest Op // of those at lower offsets, the last to begin
	for _, op := range acknowledged {
		if op.End.Before(newest.Start) && op.Process != newest.Process {
			p.addAnomaly(RealtimeSend, "%v got offset %d, and later %v got %d",
				op, op.Records[0].Offset, newest, newest.Records[0].Offset)
		}
		if op.Start.After(newest.Start) {
			newest = op
		}
	}
}

// checkLatest checks that the latest offset never goes back. It compares only the answers to one
// process, because another process may be asking a former leader.
func (p *partition) checkLatest() {
	previous := map[string]Op{}
	for op := range p.each(Latest) {
		if last, ok := previous[op.Process]; ok && op.Value < last.Value && p.lossAllowedUntil.IsZero() {
			p.addAnomaly(LatestRegressed, "%d for %v, then %d for %v", last.Value, last, op.Value, op)
		}
		previous[op.Process] = op
	}
}

// checkRegisters checks that a read sees the last acknowledged write, or one that may have taken effect
// since. A write whose outcome is unknown may take effect at any later time.
func (p *partition) checkRegisters() {
	writes := map[string][]Op{}
	for op := range p.each(Write) {
		writes[op.Register] = append(writes[op.Register], op)
	}
	for read := range p.each(Read) {
		var lastWrite Op // the last write that was certainly in place when the read began
		for _, w := range writes[read.Register] {
			if w.Outcome == OK && !p.mayBeLost(w) && w.End.Before(read.Start) && w.Start.After(lastWrite.Start) {
				lastWrite = w
			}
		}
		explains := func(w Op) bool {
			current := w.Outcome == Unknown || w.Outcome == OK && !w.End.Before(lastWrite.Start)
			return w.Value == read.Value && current && !w.Start.After(read.End)
		}
		if read.Value != lastWrite.Value && !slices.ContainsFunc(writes[read.Register], explains) {
			p.addAnomaly(StaleRead, "%v found %d in %s, but %v had written %d",
				read, read.Value, read.Register, lastWrite, lastWrite.Value)
		}
	}
}

// checkOwners checks that a group gives each of its partitions to one member at a time.
func (p *partition) checkOwners() {
	owns := slices.SortedFunc(p.each(Own), func(a, b Op) int { return a.Start.Compare(b.Start) })
	longest := map[string]Op{} // of the ownerships begun so far, the last to end
	for _, op := range owns {
		other := longest[op.Register]
		if op.Start.Before(other.End) && op.Process != other.Process {
			p.addAnomaly(DoubleOwner, "%s belonged to %v and to %v", op.Register, other, op)
		}
		if op.End.After(other.End) && !p.mayBeLost(op) {
			longest[op.Register] = op
		}
	}
}
