package offsets

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// An entry is what the log holds for one group and partition: the committed offset, if there is
// one, and the offsets in open transactions. A tombstone removes all of them.
type entry struct {
	value     kmsg.OffsetCommitValue
	committed bool
	staged    []stagedOffset // in log order, at most one for each producer
}

// commit makes value the committed offset. The first `earlier` staged offsets come before value's
// record in the log, so it supersedes them.
func (e *entry) commit(value kmsg.OffsetCommitValue, earlier int) {
	e.value, e.committed = value, true
	for i := range earlier {
		e.staged[i].superseded = true
	}
}

// hasStagedOtherThan reports whether the entry has a staged offset for which ignored returns false.
func (e entry) hasStagedOtherThan(ignored func(kmsg.OffsetCommitValue) bool) bool {
	return slices.ContainsFunc(e.staged, func(o stagedOffset) bool { return !ignored(o.value) })
}

// all reports whether every offset, committed or staged, passes the test.
func (e entry) all(test func(kmsg.OffsetCommitValue) bool) bool {
	return (!e.committed || test(e.value)) && !e.hasStagedOtherThan(test)
}

// A stagedOffset is an offset in a transaction that has not ended.
type stagedOffset struct {
	producerID int64
	value      kmsg.OffsetCommitValue
	// superseded is set once a later record in the log has become the committed offset. That offset
	// must stay even if this transaction commits afterwards, because compaction keeps only the later
	// record.
	superseded bool
}
