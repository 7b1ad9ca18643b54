package metadata

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/ottla-dev/ottla/protocol"
)

const maxTopicNameLength = 249

// CheckTopicName returns an error, with Kafka's message, if name is not a valid topic name. A valid name
// is safe as part of a file name.
func CheckTopicName(name string) error {
	var reason string
	switch {
	case name == "":
		reason = "the empty string is not allowed"
	case name == "." || name == "..":
		reason = fmt.Sprintf("'%s' is not allowed", name)
	case len(name) > maxTopicNameLength:
		reason = fmt.Sprintf("the length of '%s' is longer than the max allowed length %d",
			name, maxTopicNameLength)
	case strings.ContainsFunc(name, illegalInTopicName):
		reason = fmt.Sprintf("'%s' contains one or more characters other than "+
			"ASCII alphanumerics, '.', '_' and '-'", name)
	default:
		return nil
	}
	return errors.New("Topic name is invalid: " + reason)
}

func illegalInTopicName(r rune) bool {
	legal := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' ||
		r == '.' || r == '_' || r == '-'
	return !legal
}

func metricName(topic string) string { return strings.ReplaceAll(topic, ".", "_") }

// pageSize is the number of partitions in a page. Changing one partition copies its page and the topic's
// list of pages, and this size keeps both small.
const pageSize = 128

// A Topic is a topic with its settings and partitions. A topic that is deleted and created again has a
// new ID.
type Topic struct {
	Name     string
	ID       protocol.TopicID
	Settings map[string]string // overrides only

	// Grows marks an internal topic that was created with the default replication factor. It gains
	// replicas, up to three, as brokers join.
	Grows bool

	Deletion *Deletion // nil unless the topic is deleted but still kept

	pages []*page // all full but the last
	count int32
}

type page struct {
	partitions []*Partition
	owner      *owner
}

// PartitionCount is the number of partitions, which are numbered from 0.
func (t *Topic) PartitionCount() int32 { return t.count }

// Partition returns nil if there is no partition i, or if t is nil.
func (t *Topic) Partition(i int32) *Partition {
	if t == nil || i < 0 || i >= t.count {
		return nil
	}
	return t.pages[i/pageSize].partitions[i%pageSize]
}

// Partitions yields the partitions in order.
func (t *Topic) Partitions() iter.Seq2[int32, *Partition] {
	return func(yield func(int32, *Partition) bool) {
		for i := range t.count {
			if !yield(i, t.Partition(i)) {
				return
			}
		}
	}
}

// put replaces partition i, or appends it. The topic must already be o's own copy.
func (t *Topic) put(o *owner, i int32, p *Partition) {
	n := int(i / pageSize)
	if n == len(t.pages) {
		t.pages = append(t.pages, &page{owner: o})
	} else if t.pages[n].owner != o {
		t.pages[n] = &page{partitions: slices.Clone(t.pages[n].partitions), owner: o}
	}
	if pg := t.pages[n]; i < t.count {
		pg.partitions[i%pageSize] = p
	} else {
		pg.partitions = append(pg.partitions, p)
		t.count++
	}
}

// NoLeader is the leader of a partition that has none.
const NoLeader int32 = -1

// A Partition says where a partition's replicas are, which one leads, and which may be elected. It
// corresponds to Kafka's PartitionRegistration.
//
// Three disjoint sets say how sure the controller is that a replica has every committed record: the ISR, the
// ELR and the last known ELR. An election tries them in that order.
type Partition struct {
	Leader int32 // or NoLeader
	// LeaderEpoch rises with each change of leader. It also rises when replicas are removed, when one is
	// reported as damaged or reinstated, and when the topic is deleted or undeleted.
	LeaderEpoch int32
	Epoch       int32 // the partition epoch, which rises with every change

	Replicas []int32 // the preferred leader first; includes Adding, and ends with Removing
	ISR      []int32

	// ELR holds the eligible leader replicas (KIP-966). Each left the ISR when the ISR was, or thereby
	// became, smaller than MinISR. The high watermark has not moved since, so they have every committed record.
	ELR []int32
	// LastKnownELR holds the replicas that would be in the ELR, but may have lost records since, for example
	// in a crash or through damage. They are elected only after a comparison of their logs.
	LastKnownELR []int32

	Adding, Removing []int32 // of the reassignment in progress
	// Offline holds the replicas that cannot be elected because their log is damaged, or may be missing. A
	// replica leaves the list when it rejoins the ISR, or when its broker reports that the log works again.
	Offline []int32

	// FinalEnd is where the leader's log ended when its broker shut down with no successor. If that log
	// goes missing, another replica that reaches this far can be elected. FinalEnd is nil after any other
	// loss of a leader, once there is a new leader, and below format level 2.
	FinalEnd *LogEnd
	// Awaited has an entry for each member of LastKnownELR that is offline because its broker registered
	// without one of its directories. It says where the log was. It is empty below format level 2.
	Awaited []LogHome

	// MinISR is the effective min.insync.replicas. It is stored here and changes with the partition epoch,
	// so that the leader and the controller always agree on when the high watermark may move.
	MinISR int
	// SyncRequested says that MinISR or the replication factor will be lowered once the leader confirms
	// that the whole ISR has synced every committed record. It is never set below format level 2.
	SyncRequested bool

	// Recovering is set by an unclean election, until the new leader's first AlterPartition (KIP-704).
	Recovering bool

	// Pinned is set once a client has named the replicas. The controller then makes no optional moves.
	Pinned bool
	// Move is the reason for the reassignment in progress, or zero.
	Move MoveReason
	// Factor is a replication factor that the partition has yet to reach, or zero.
	Factor int
}

// A LogEnd is a log end offset, with the leader epoch of the last batch. LastEpoch is -1 if the log has
// no batch.
type LogEnd struct {
	LastEpoch int32
	Offset    int64
}

func (e *LogEnd) equal(other *LogEnd) bool {
	return e == other || e != nil && other != nil && *e == *other
}

// A LogHome lists the directories that a broker had when it last held a log. The log was in one of them.
type LogHome struct {
	Broker      int32
	Directories [][16]byte
}

func (h LogHome) equal(other LogHome) bool {
	return h.Broker == other.Broker && slices.Equal(h.Directories, other.Directories)
}

// HomeOf returns the directories in which an election expects b's log of this partition to be. A copy in
// any other directory is outdated.
//
// known is false if b is in none of the ISR, the ELR and the last known ELR. It is also false if the
// replica is offline for a reason other than a lost directory, such as damage, because any copy will do
// then.
//
// A replica that is not offline must be in one of b's registered directories. That is because a
// registration without one of the earlier directories lists the replica as offline, until its broker
// reports the log or it rejoins the ISR.
func (p *Partition) HomeOf(b *Broker) (directories [][16]byte, known bool) {
	if !slices.Contains(slices.Concat(p.ISR, p.ELR, p.LastKnownELR), b.ID) {
		return nil, false
	}
	if i := slices.IndexFunc(p.Awaited, func(h LogHome) bool { return h.Broker == b.ID }); i >= 0 {
		return p.Awaited[i].Directories, true
	}
	return b.Directories, !slices.Contains(p.Offline, b.ID)
}

// Reassigning reports whether a reassignment is in progress.
func (p *Partition) Reassigning() bool { return len(p.Adding)+len(p.Removing) > 0 }

// Equal reports whether p and q hold the same values.
func (p *Partition) Equal(q *Partition) bool {
	if p == q || p == nil || q == nil {
		return p == q
	}
	return p.Leader == q.Leader && p.LeaderEpoch == q.LeaderEpoch && p.Epoch == q.Epoch &&
		p.MinISR == q.MinISR && p.Recovering == q.Recovering && p.FinalEnd.equal(q.FinalEnd) &&
		p.SyncRequested == q.SyncRequested &&
		p.Pinned == q.Pinned && p.Move == q.Move && p.Factor == q.Factor &&
		slices.Equal(p.Replicas, q.Replicas) && slices.Equal(p.ISR, q.ISR) &&
		slices.Equal(p.ELR, q.ELR) && slices.Equal(p.LastKnownELR, q.LastKnownELR) &&
		slices.Equal(p.Adding, q.Adding) && slices.Equal(p.Removing, q.Removing) &&
		slices.Equal(p.Offline, q.Offline) && slices.EqualFunc(p.Awaited, q.Awaited, LogHome.equal)
}
