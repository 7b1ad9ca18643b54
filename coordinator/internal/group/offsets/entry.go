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

// commit sets the offset from a record that follows the first earlier staged ones in the log.
func (e *entry) commit(value kmsg.OffsetCommitValue, earlier int) {
	e.value, e.committed = value, true
	for i := range earlier {
		e.staged[i].overtaken = true
	}
}

// awaits reports whether an open transaction holds an offset that is not orphaned.
func (e entry) awaits(orphaned func(kmsg.OffsetCommitValue) bool) bool {
	return slices.ContainsFunc(e.staged, func(o stagedOffset) bool { return !orphaned(o.value) })
}

// all reports whether every offset, committed or staged, passes the test.
func (e entry) all(test func(kmsg.OffsetCommitValue) bool) bool {
	return (!e.committed || test(e.value)) && !e.awaits(test)
}

// A stagedOffset is an offset in a transaction that has not ended.
type stagedOffset struct {
	producerID int64
	value      kmsg.OffsetCommitValue
	// overtaken is set once a record further on in the log has become the committed offset. That
	// one must stand whenever this transaction commits, because compaction will keep only it.
	overtaken bool
}
