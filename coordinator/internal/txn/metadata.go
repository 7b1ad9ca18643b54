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

// None stands for no producer id, or no epoch.
const None = -1

// reservedEpoch is never given to a producer. It is kept for markers, so that they can fence even a
// producer at the last usable epoch.
const reservedEpoch = math.MaxInt16

// transactionVersion2 is the transaction version in which every commit and abort bumps the producer
// epoch (KIP-890).
const transactionVersion2 = 2

// A txnMetadata is the record of one transactional id, like Kafka's TransactionMetadata. Its methods
// return changed copies. Its lists of topics and partitions are sorted, and are never changed in place.
//
// PreviousProducerID lets the coordinator recognize a retry. When the epoch is bumped for the current
// producer, that producer may not get the response. The field then holds the producer id that it still
// knows. It is None once the producer has begun a transaction in the new epoch, and also if the bump
// was meant to fence it.
type txnMetadata kmsg.TxnMetadataValue

func (v txnMetadata) producer() Producer { return Producer{v.ProducerID, v.ProducerEpoch} }

func (v txnMetadata) isPrepared() bool { return v.State == prepareCommit || v.State == prepareAbort }

// isCurrent reports whether p is the current producer id and epoch.
func (v txnMetadata) isCurrent(p Producer) bool { return p == v.producer() && p.Epoch != reservedEpoch }

// isRetryFrom reports whether p is the current producer as it was before the last epoch bump, so that
// its request is a retry.
func (v txnMetadata) isRetryFrom(p Producer) bool {
	switch v.PreviousProducerID {
	case None:
		return false
	case v.ProducerID:
		return p == Producer{v.ProducerID, v.ProducerEpoch - 1}
	}
	// The producer id changed, which happens only after the last usable epoch.
	return p == Producer{v.PreviousProducerID, reservedEpoch - 1}
}

// bumped raises the epoch for the current producer, which may retry with its old epoch.
func (v txnMetadata) bumped() txnMetadata {
	if v.ProducerEpoch < reservedEpoch {
		v.ProducerEpoch++
	}
	v.PreviousProducerID, v.ClientTransactionVersion = v.ProducerID, transactionVersion2
	return v
}

// fenced raises the epoch for a new instance. Requests with the old epoch do not count as retries.
func (v txnMetadata) fenced() txnMetadata {
	v = v.bumped()
	v.PreviousProducerID = None
	return v
}

// withProducerID switches to a new producer id, at epoch 0.
func (v txnMetadata) withProducerID(id int64) txnMetadata {
	v.ProducerID, v.ProducerEpoch, v.NextProducerID = id, 0, None
	return v
}

// prepared moves to PrepareCommit or PrepareAbort.
func (v txnMetadata) prepared(commit bool) txnMetadata {
	if !commit {
		return v.preparedToAbort()
	}
	v.State = prepareCommit
	return v
}

func (v txnMetadata) preparedToAbort() txnMetadata {
	v.State = prepareAbort
	return v
}

// completed moves a prepared transaction to CompleteCommit or CompleteAbort, and switches to the next
// producer id if one was chosen.
func (v txnMetadata) completed() txnMetadata {
	if v.NextProducerID != None {
		v = v.withProducerID(v.NextProducerID)
	}
	v.Topics = nil
	if v.State == prepareCommit {
		v.State = completeCommit
	} else {
		v.State = completeAbort
	}
	return v
}

func (v txnMetadata) decision(coordinatorEpoch int32) Decision {
	return Decision{
		Producer: v.producer(), Commit: v.State == prepareCommit, Topics: v.Topics, Began: v.StartTimestamp,
		BumpsEpoch: v.ClientTransactionVersion >= transactionVersion2, CoordinatorEpoch: coordinatorEpoch,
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

// union merges two lists into a sorted one without repeats. The result shares no memory with a or b,
// and has no topic without partitions.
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
