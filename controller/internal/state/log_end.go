package state

import (
	"cmp"
	"slices"

	"github.com/ottla-dev/ottla/protocol"
)

// A LogEnd is a replica's answer to a Recovery.
type LogEnd struct {
	TopicID                protocol.TopicID
	Partition, LeaderEpoch int32 // of the Recovery
	From                   Member
	LogSummary
}

// A LogSummary says how far a log reaches. The numbers are zero unless the log is readable or damaged.
type LogSummary struct {
	State     LogState
	Stalled   bool  `json:",omitempty"` // it is unreadable because its disk hangs
	Damaged   bool  `json:",omitempty"` // it is lost only until it is mended. End is zero if the damage hides it
	LastEpoch int32 // of its last batch; -1 if there is none
	End       int64
	// Epochs are the log's last leader epochs, up to MaxEpochs, the oldest first.
	Epochs []EpochStart `json:",omitempty"`
}

// MaxEpochs is far more leader epochs than a log can go through after it has diverged from another.
const MaxEpochs = 16

// An EpochStart is the first offset of a leader epoch.
type EpochStart struct {
	Epoch  int32
	Offset int64
}

// A LogState says whether a replica's log can be compared with others.
type LogState uint8

// The states of a log. Their numbers travel between nodes.
const (
	LogReadable LogState = iota
	// LogLost cannot lead: it could not be created, is a partial copy, or has bytes that are wrong.
	LogLost
	// LogUnreadable is offline because of its disk. It may hold records that no other replica has.
	LogUnreadable
	// LogMissing is on none of the broker's disks. If its replica is elected, it starts empty.
	LogMissing
)

func (l LogSummary) empty() bool { return l.LastEpoch < 0 && l.End <= 0 }

// contains reports whether l is a longer copy of other, or the same.
func (l LogSummary) contains(other LogSummary) bool {
	if other.empty() || l.LastEpoch == other.LastEpoch {
		return l.End >= other.End
	}
	next := slices.IndexFunc(l.Epochs, func(e EpochStart) bool { return e.Epoch > other.LastEpoch })
	// Before its first known epoch, l is taken to agree with any log that ends there.
	return next >= 0 && l.Epochs[next].Offset >= other.End && (next == 0 || l.Epochs[next-1].Epoch == other.LastEpoch)
}

// mostComplete picks the log that should lead, among the answers of replicas that can.
//
// Each replica of the last-known ELR held all committed records, so if any came through intact, the
// greatest log among them still does. A greater log outside that set proves nothing: a deposed leader
// can hold a later epoch and still lack records that were committed after it left. So it wins only
// if it contains the best log whole, which saves data when more was lost than min ISR allows for.
func (r *revision) mostComplete(answers []LogEnd) (best LogEnd, found bool) {
	var logs []LogEnd
	for _, l := range answers {
		if l.State == LogLost {
			l.LastEpoch, l.End = -1, -1 // below an empty log
		}
		if l.State <= LogLost && canLead(r.image, &r.Partition, l.From.ID) {
			logs = append(logs, l)
		}
	}
	if len(logs) == 0 {
		return LogEnd{}, false
	}
	slices.SortStableFunc(logs, func(a, b LogEnd) int {
		return cmp.Or(cmp.Compare(b.LastEpoch, a.LastEpoch), cmp.Compare(b.End, a.End))
	})
	trusted := max(0, slices.IndexFunc(logs, r.trusts))
	for _, l := range logs[:trusted] {
		if l.End > logs[trusted].End && l.contains(logs[trusted].LogSummary) {
			return l, true
		}
	}
	return logs[trusted], true
}

func (r *revision) trusts(l LogEnd) bool { return slices.Contains(r.LastKnownELR, l.From.ID) }
