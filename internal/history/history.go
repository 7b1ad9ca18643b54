// Package history checks the results of a fault test. It records what clients asked and what they were
// told, and finds the answers that a correct cluster could not have given. The anomalies are those of
// Jepsen's Kafka workload, plus some more.
//
// While the test runs, call [History.Add] for every operation, [History.End] for every transaction, and
// [History.AllowLoss] whenever a fault goes beyond what the durability guarantee covers. Once the
// cluster has recovered, read every partition in full and add that as a [Final] operation. Then call
// [History.Check]. The checks of one partition are in check.go, and those across partitions in
// transactions.go.
//
// This package is exported for the project's own tests and may change in any release.
package history

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// A Key names one partition of one incarnation of a topic.
type Key string

// Kind is what an operation asked for.
type Kind int

// The kinds of operation, with the fields of [Op] that each uses.
const (
	Send   Kind = iota // Records, with offsets if it is OK
	Poll               // Records
	Seek               // the process seeks, so its next Poll may start at any offset
	Latest             // Value is the offset that was said to be the latest
	Trim               // records below offset Value were to be deleted
	Write              // Register was set to Value: an offset commit, or a key of a compacted topic
	Read               // Register was found to hold Value; one that was never set holds 0
	Final              // Records is all that the partition, or one replica, holds after recovery
	Scan               // Records came from a compacted partition, and are values of its Writes
	Own                // from Start to End the process was sure that its group had given it Register
)

// Outcome is what a client knows about an operation's effect.
type Outcome int

// A timeout, a broken connection and a lost leadership all leave the effect Unknown.
const (
	OK Outcome = iota
	Failed
	Unknown
)

func (o Outcome) String() string { return [...]string{"ok", "failed", "unknown"}[o] }

// A Record is a value, unique in the history, at an offset.
type Record struct{ Offset, Value int64 }

// An Op is one completed operation. A process's operations on a key are added in the order in
// which it began them.
type Op struct {
	Process    string
	Kind       Kind
	Key        Key
	Outcome    Outcome
	Start, End time.Time
	Records    []Record
	Register   string
	Value      int64
	// Transaction is the ID of the one that a Send or Write is part of, or zero.
	Transaction int64
}

// Clock is the layout of the times in an anomaly.
const Clock = "04:05.000000"

func (op Op) String() string {
	return fmt.Sprintf("%s at %s-%s", op.Process, op.Start.Format(Clock), op.End.Format(Clock))
}

// A History collects operations. Its zero value is empty, and it is safe for concurrent use.
type History struct {
	mu               sync.Mutex
	ops              map[Key][]Op
	lossAllowedUntil map[Key]time.Time

	transactions map[int64]Transaction
}

// Add records an operation.
func (h *History) Add(op Op) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ops == nil {
		h.ops = map[Key][]Op{}
	}
	h.ops[op.Key] = append(h.ops[op.Key], op)
}

// AllowLoss records that the partition has just had a fault that the durability guarantee does not
// cover. Whatever was sent to it until now may be lost without an anomaly. Every other check still
// applies.
func (h *History) AllowLoss(key Key, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.lossAllowedUntil == nil {
		h.lossAllowedUntil = map[Key]time.Time{}
	}
	h.lossAllowedUntil[key] = now
}

// LossAllowed reports whether AllowLoss has been called for the partition.
func (h *History) LossAllowed(key Key) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return !h.lossAllowedUntil[key].IsZero()
}

// Class is a kind of anomaly.
type Class string

// The classes that [History.Check] reports.
const (
	InconsistentOffsets Class = "inconsistent-offsets"  // one offset has two values
	Duplicate           Class = "duplicate"             // one value has two offsets
	AbortedRead         Class = "aborted-read"          // a value was read though its send failed or was aborted
	Phantom             Class = "phantom"               // a value was read where nobody sent it
	LostWrite           Class = "lost-write"            // acknowledged and never read, although a later offset was
	Unseen              Class = "unseen"                // acknowledged and never read
	Vanished            Class = "vanished"              // read once, but missing from a final read
	Undeleted           Class = "undeleted"             // in a final read after it was trimmed
	PollSkip            Class = "poll-skip"             // a consumer passed over a record
	NonmonotonicPoll    Class = "nonmonotonic-poll"     // a consumer went back
	IntPollSkip         Class = "int-poll-skip"         // a consumer passed over a record within one poll
	IntNonmonotonicPoll Class = "int-nonmonotonic-poll" // a consumer went back within one poll
	NonmonotonicSend    Class = "nonmonotonic-send"     // stored before the producer's earlier send
	IntNonmonotonicSend Class = "int-nonmonotonic-send" // the records of one send were stored out of order
	RealtimeSend        Class = "realtime-send"         // stored before a send acknowledged earlier
	LatestRegressed     Class = "latest-regressed"      // the latest offset went back
	StaleRead           Class = "stale-read"            // a register lost an acknowledged write
	PrecommittedRead    Class = "precommitted-read"     // read before its commit was asked for
	TornTransaction     Class = "torn-transaction"      // only some of its records are in the final reads
	Reprocessed         Class = "reprocessed"           // two committed transactions consumed the same input
	Unprocessed         Class = "unprocessed"           // an offset moved on without a committed transaction
	DoubleOwner         Class = "double-owner"          // two members of a group had one partition
	NoProgress          Class = "no-progress"           // too little happened to prove anything
)

// An Anomaly is something that must not have happened.
type Anomaly struct {
	Class  Class
	Key    Key
	Detail string
}

func (a Anomaly) String() string { return fmt.Sprintf("%s in %s: %s", a.Class, a.Key, a.Detail) }

// A Result is the outcome of checking a history.
type Result struct {
	Anomalies            []Anomaly // the first of each class in each partition
	Acknowledged, Polled int       // records
	AllowedLosses        int       // records that were lost after AllowLoss
	Committed            int       // transactions
	SharedEpochFaults    int       // transactions with SharesEpoch that did go wrong
}

func (v *Result) addAnomaly(class Class, key Key, format string, args ...any) {
	known := func(a Anomaly) bool { return a.Class == class && a.Key == key }
	if !slices.ContainsFunc(v.Anomalies, known) {
		v.Anomalies = append(v.Anomalies, Anomaly{class, key, fmt.Sprintf(format, args...)})
	}
}

// Check looks for anomalies. It reports NoProgress unless at least minimum records were acknowledged
// and as many were polled. A partition without a Final operation is taken to have been deleted.
func (h *History) Check(minimum int) Result {
	h.mu.Lock()
	defer h.mu.Unlock()
	var v Result
	transactions := h.checkTransactions(&v)
	for _, key := range slices.Sorted(maps.Keys(h.ops)) {
		p := partition{
			result: &v, key: key, ops: slices.Clone(h.ops[key]),
			lossAllowedUntil: h.lossAllowedUntil[key], transactions: transactions,
		}
		p.check()
	}
	if v.Acknowledged < minimum || v.Polled < minimum {
		v.addAnomaly(NoProgress, wholeRun, "%d records acknowledged and %d polled, of %d needed",
			v.Acknowledged, v.Polled, minimum)
	}
	return v
}
