package txn

import (
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Producer is a producer id at one of its epochs.
type Producer struct {
	ID    int64
	Epoch int16
}

// None is the id, or the epoch, of no producer.
const None = -1

// reservedEpoch is never given to a producer, so that markers can always fence the one before it.
const reservedEpoch = math.MaxInt16

// bumpingVersion is the transaction version whose markers raise the epoch.
const bumpingVersion = 2

// A stored is the record of a transactional id. Its methods return changed copies, and never write
// to its lists, which are sorted.
//
// PreviousProducerID is set while the epoch has been raised for a producer that may not have heard:
// it is the id that this producer knows. It is None once the producer has used the new epoch, and
// when the epoch was raised to fence it.
type stored kmsg.TxnMetadataValue

func (v stored) producer() Producer { return Producer{v.ProducerID, v.ProducerEpoch} }

func (v stored) prepared() bool { return v.State == prepareCommit || v.State == prepareAbort }

// heldBy reports whether p is the current producer.
func (v stored) heldBy(p Producer) bool { return p == v.producer() && p.Epoch != reservedEpoch }

// owedTo reports whether p is the current producer before its last bump, and so is retrying.
func (v stored) owedTo(p Producer) bool {
	switch v.PreviousProducerID {
	case None:
		return false
	case v.ProducerID:
		return p == Producer{v.ProducerID, v.ProducerEpoch - 1}
	}
	return p == Producer{v.PreviousProducerID, reservedEpoch - 1}
}

// bumped raises the epoch on behalf of its holder.
func (v stored) bumped() stored {
	if v.ProducerEpoch < reservedEpoch {
		v.ProducerEpoch++
	}
	v.PreviousProducerID, v.ClientTransactionVersion = v.ProducerID, bumpingVersion
	return v
}

// fenced raises the epoch, and keeps its holder from claiming the new one.
func (v stored) fenced() stored {
	v = v.bumped()
	v.PreviousProducerID = None
	return v
}

// movedTo continues under another producer id.
func (v stored) movedTo(id int64) stored {
	v.ProducerID, v.ProducerEpoch, v.NextProducerID = id, 0, None
	return v
}

func (v stored) ending(commit bool) stored {
	v.State = prepareAbort
	if commit {
		v.State = prepareCommit
	}
	return v
}

func (v stored) completed() stored {
	if v.NextProducerID != None {
		v = v.movedTo(v.NextProducerID)
	}
	v.Topics = nil
	if v.State == prepareCommit {
		v.State = completeCommit
	} else {
		v.State = completeAbort
	}
	return v
}

func (v stored) decision(coordinatorEpoch int32) Decision {
	return Decision{
		Producer: v.producer(), Commit: v.State == prepareCommit, Topics: v.Topics, Began: v.StartTimestamp,
		BumpsEpoch: v.ClientTransactionVersion >= bumpingVersion, CoordinatorEpoch: coordinatorEpoch,
	}
}

func byName(t Topic, name string) int { return strings.Compare(t.Topic, name) }

// Contains reports whether a sorted list has a partition.
func Contains(topics []Topic, topic string, partition int32) bool {
	i, found := slices.BinarySearchFunc(topics, topic, byName)
	if found {
		_, found = slices.BinarySearch(topics[i].Partitions, partition)
	}
	return found
}

func containsAll(topics, wanted []Topic) bool {
	for _, t := range wanted {
		for _, partition := range t.Partitions {
			if !Contains(topics, t.Topic, partition) {
				return false
			}
		}
	}
	return true
}

// union returns a sorted list that shares no memory with a and b, and has no topic without partitions.
func union(a, b []Topic) []Topic {
	all := slices.Concat(a, b)
	slices.SortFunc(all, func(x, y Topic) int { return byName(x, y.Topic) })
	var merged []Topic
	for _, t := range all {
		if len(t.Partitions) == 0 {
			continue
		}
		if len(merged) == 0 || merged[len(merged)-1].Topic != t.Topic {
			merged = append(merged, Topic{Topic: t.Topic})
		}
		last := &merged[len(merged)-1]
		last.Partitions = append(last.Partitions, t.Partitions...)
	}
	for i := range merged {
		slices.Sort(merged[i].Partitions)
		merged[i].Partitions = slices.Clip(slices.Compact(merged[i].Partitions))
	}
	return merged
}
