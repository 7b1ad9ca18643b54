package group

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/protocol/record"
)

// noProducer is the producer id of a record outside any transaction.
const noProducer = -1

// A stagedOffset is an offset in a transaction that has not ended.
type stagedOffset struct {
	producerID int64
	value      kmsg.OffsetCommitValue
	// overtaken is set once a record further on in the log has become the committed offset. That
	// one must stand whenever this transaction commits, because compaction will keep only it.
	overtaken bool
}

type offsetKey struct {
	group, topic string
	partition    int32
}

// PrepareTransactional checks a TxnOffsetCommit and returns its batch, or nil if there is nothing
// to write. The offsets are staged when that batch is replayed.
func (s *State) PrepareTransactional(commit Commit, producerID int64, epoch int16) (record.Batch, error) {
	commit.transactional = true
	_, records, err := s.prepareCommit(commit)
	if err != nil || len(records) == 0 {
		return nil, err
	}
	builder := record.Builder{
		Producer: &record.Producer{ID: producerID, Epoch: epoch, BaseSequence: -1, Transactional: true},
	}
	for _, r := range records {
		builder.Add(s.env.Now().UnixMilli(), r.Key, r.Value)
	}
	return builder.Build(), nil
}

func (s *State) stageOffset(producerID int64, key offsetKey, value kmsg.OffsetCommitValue) {
	g := s.ensureGroup(key.group)
	at := g.offsets[key.topic][key.partition]
	at.staged = slices.DeleteFunc(at.staged, func(o stagedOffset) bool { return o.producerID == producerID })
	at.staged = append(at.staged, stagedOffset{producerID: producerID, value: value})
	s.setPosition(g, key.topic, key.partition, at)
	if s.transactions[producerID] == nil {
		s.transactions[producerID] = map[offsetKey]struct{}{}
	}
	s.transactions[producerID][key] = struct{}{}
}

// unstage forgets that a producer's transaction holds an offset for key.
func (s *State) unstage(producerID int64, key offsetKey) {
	if delete(s.transactions[producerID], key); len(s.transactions[producerID]) == 0 {
		delete(s.transactions, producerID)
	}
}

// applyMarker ends a producer's transaction. It may have none here: markers are retried, and
// compaction removes what a transaction wrote before it removes the marker.
func (s *State) applyMarker(producerID int64, commit bool) {
	touched, committed := map[string]*group{}, int64(0)
	for key := range s.transactions[producerID] {
		g := s.groups[key.group]
		at := g.offsets[key.topic][key.partition]
		i := slices.IndexFunc(at.staged, func(o stagedOffset) bool { return o.producerID == producerID })
		if commit && !at.staged[i].overtaken {
			at.commit(at.staged[i].value, i)
			committed++
		}
		at.staged = slices.Delete(at.staged, i, i+1)
		s.setPosition(g, key.topic, key.partition, at)
		touched[g.id] = g
	}
	delete(s.transactions, producerID)
	if s.started {
		s.counters.OffsetCommits.Add(committed)
		for _, id := range sortedKeys(touched) {
			s.watchExpiry(touched[id])
		}
	}
}
