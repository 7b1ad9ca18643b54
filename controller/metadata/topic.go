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

// CheckTopicName says why name cannot be a topic's, in Kafka's words. A name that
// passes is safe as part of a file name.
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

// pageSize balances the two copies that a change to one partition costs: its page,
// and the topic's list of pages.
const pageSize = 128

// A Topic is one incarnation of a name: deleted and created again, it has another ID.
type Topic struct {
	Name     string
	ID       protocol.TopicID
	Settings map[string]string // overrides only

	// Grows marks an internal topic whose replication factor nobody chose. It gains
	// replicas as brokers join.
	Grows bool

	Deletion *Deletion // nil unless the topic is deleted, and kept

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

// put replaces partition i, or appends it. The topic must belong to o already.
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

// A Partition says where a partition's replicas are and which of them can be trusted.
type Partition struct {
	Leader      int32
	LeaderEpoch int32 // rises with each change of leader, and when replicas are removed
	Epoch       int32 // rises with every change

	Replicas []int32 // the preferred leader first; includes Adding, and ends with Removing
	ISR      []int32

	// ELR holds the eligible leader replicas (KIP-966). They left an ISR that was, or
	// thereby became, smaller than MinISR. The high watermark has stood still since, so
	// they hold every committed record. LastKnownELR holds those that would be in the
	// ELR, had they not crashed or been damaged.
	ELR, LastKnownELR []int32

	Adding, Removing []int32 // of the reassignment in progress
	Offline          []int32 // replicas that reported a damaged log

	// FinalEnd is where the last leader's log ended when its broker stopped with no successor. It is
	// nil after any other loss of a leader, once there is a new one, and below format level 2.
	FinalEnd *LogEnd
	// Awaited says where the logs were of those trusted replicas that are offline because their broker
	// has lost a directory. It is empty below format level 2.
	Awaited []LogHome
	// CompareAll says that a member of LastKnownELR may have lost records that it had synced, so an election
	// waits for the logs of all replicas. It is never set below format level 2.
	CompareAll bool

	// MinISR is the effective min.insync.replicas. It lives here, under Epoch, so that
	// the leader and the controller cannot disagree on when the high watermark moves.
	MinISR int
	// SyncRequested says that MinISR or the replication factor will be lowered once the leader confirms
	// that the whole ISR has synced every committed record. It is never set below format level 2.
	SyncRequested bool

	// Recovering is set by an unclean election, until the leader reports (KIP-704).
	Recovering bool

	// Pinned is set once a client has named the replicas. They then move only when they must.
	Pinned bool
	// Move is the reason for the reassignment in progress, or zero.
	Move MoveReason
	// Factor is a replication factor that the partition has yet to reach, or zero.
	Factor int
}

// A LogEnd is the offset after a log's last batch, and that batch's leader epoch or else -1.
type LogEnd struct {
	LastEpoch int32
	Offset    int64
}

func (e *LogEnd) equal(other *LogEnd) bool {
	return e == other || e != nil && other != nil && *e == *other
}

// A LogHome lists the directories of a broker, one of which held its log.
type LogHome struct {
	Broker      int32
	Directories [][16]byte
}

func (h LogHome) equal(other LogHome) bool {
	return h.Broker == other.Broker && slices.Equal(h.Directories, other.Directories)
}

// HomeOf returns the directories in which the log can be that an election counts on from a broker. It
// reports false if none counts on it, or if any copy will do, as for a damaged log.
//
// A registration that lacks a directory has the broker's trusted replicas listed as offline, until each
// shows its log or joins the ISR. So one that is not offline is in a registered directory.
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
		p.CompareAll == q.CompareAll && p.SyncRequested == q.SyncRequested &&
		p.Pinned == q.Pinned && p.Move == q.Move && p.Factor == q.Factor &&
		slices.Equal(p.Replicas, q.Replicas) && slices.Equal(p.ISR, q.ISR) &&
		slices.Equal(p.ELR, q.ELR) && slices.Equal(p.LastKnownELR, q.LastKnownELR) &&
		slices.Equal(p.Adding, q.Adding) && slices.Equal(p.Removing, q.Removing) &&
		slices.Equal(p.Offline, q.Offline) && slices.EqualFunc(p.Awaited, q.Awaited, LogHome.equal)
}
