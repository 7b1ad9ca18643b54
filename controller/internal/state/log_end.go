package state

import (
	"cmp"
	"slices"

	"github.com/ottla-dev/ottla/protocol"
)

// A LogEnd is one replica's answer to a [LogComparison].
type LogEnd struct {
	TopicID                protocol.TopicID
	Partition, LeaderEpoch int32 // copied from the LogComparison
	From                   BrokerProcess
	LogSummary
}

// A LogSummary says what state a replica's log is in, and where it ends. LastEpoch, End and Epochs are zero
// unless the log is readable or damaged.
type LogSummary struct {
	State LogState
	// Stalled, with LogUnreadable, says that the cause is a stalled disk.
	Stalled bool `json:",omitempty"`
	// Damaged, with LogLost, says that the log may yet be patched from another replica. End is zero if the
	// damage makes it impossible to tell where the log ends.
	Damaged   bool  `json:",omitempty"`
	LastEpoch int32 // the leader epoch of the last batch, or -1 if there is none
	End       int64 // the log end offset
	// Epochs are the log's last leader epochs, up to MaxEpochs, the oldest first.
	Epochs []EpochStart `json:",omitempty"`
}

// MaxEpochs bounds the epochs in a LogSummary. It is far more than a log can go through after it has
// diverged from another.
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
	// LogReadable is a log that works.
	LogReadable LogState = iota
	// LogLost is a log that is known to be incomplete: it is damaged, is a partial copy, or could not be
	// created.
	LogLost
	// LogUnreadable is a log that cannot be read now, for example because of its disk. It may be intact,
	// and may hold records that no other replica has.
	LogUnreadable
	// LogMissing is a log that is in none of the broker's directories. If its replica is elected, it
	// starts empty.
	LogMissing
)

func (l LogSummary) empty() bool { return l.LastEpoch < 0 && l.End <= 0 }

// contains reports whether l has every record of other. That is so if l has not diverged from other, and
// reaches at least as far.
func (l LogSummary) contains(other LogSummary) bool {
	if other.empty() || l.LastEpoch == other.LastEpoch {
		return l.End >= other.End
	}
	// l must have stayed in other's last epoch at least until other's end, so find where l's next epoch
	// starts.
	next := slices.IndexFunc(l.Epochs, func(e EpochStart) bool { return e.Epoch > other.LastEpoch })
	// If that is the first epoch in the summary, the one before it is unknown, and is assumed to match.
	return next >= 0 && l.Epochs[next].Offset >= other.End && (next == 0 || l.Epochs[next-1].Epoch == other.LastEpoch)
}

// mostComplete picks the log that should lead, among the answers from replicas that can lead. Logs rank
// by their last leader epoch, and then by their log end offset.
//
// It prefers the highest-ranking log in the last known ELR. Each member of that set once had every
// committed record. So if any of them has lost nothing, the highest-ranking one has them all.
//
// A higher rank outside that set proves nothing: a former leader can have a later epoch, and still lack
// records that were committed after it left the ISR. Such a log wins only if it is longer and contains
// the preferred log. That saves records when every member of the last known ELR has lost some.
func (r *revision) mostComplete(answers []LogEnd) (best LogEnd, found bool) {
	var logs []LogEnd
	for _, l := range answers {
		if l.State == LogLost {
			l.LastEpoch, l.End = -1, -1 // ranks below an empty log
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
	preferred := max(0, slices.IndexFunc(logs, r.inLastKnownELR))
	for _, l := range logs[:preferred] {
		if l.End > logs[preferred].End && l.contains(logs[preferred].LogSummary) {
			return l, true
		}
	}
	return logs[preferred], true
}

func (r *revision) inLastKnownELR(l LogEnd) bool { return slices.Contains(r.LastKnownELR, l.From.ID) }
