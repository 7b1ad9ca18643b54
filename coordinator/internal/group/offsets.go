package group

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group/offsets"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/protocol/record"
)

// A Commit is an OffsetCommit or TxnOffsetCommit request, without the partitions that failed
// validation.
type Commit struct {
	Group      string
	MemberID   string
	InstanceID *string
	Generation int32
	// RetentionMillis overrides the broker's retention, unless it is -1.
	RetentionMillis int64
	Offsets         []offsets.Offset
	// PredatesMemberEpochs is set for a request version that is too old for the consumer protocol.
	PredatesMemberEpochs bool
	// Transactional marks a TxnOffsetCommit. [State.PrepareTransactional] sets it.
	Transactional bool
}

// Anonymous reports whether the commit names no member. A producer from before KIP-447 cannot name one,
// and is fenced only through its transactional id.
func (c Commit) Anonymous() bool { return c.Generation < 0 && c.MemberID == "" && c.InstanceID == nil }

// Commit stores all of the offsets or none. If the sender claims to be a member of a group that does
// not exist, it returns GROUP_ID_NOT_FOUND.
func (s *State) Commit(commit Commit) error {
	updates, records, err := s.prepareCommit(commit)
	if err != nil {
		return err
	}
	if err := s.Write(commit.Group, records...); err != nil {
		return err
	}
	for i := range updates {
		s.offsets.Apply(updates[i].key, &updates[i].value)
	}
	s.counters.OffsetCommits.Add(int64(len(updates)))
	s.ScheduleExpiryCheck(s.Ensure(commit.Group))
	return nil
}

// PrepareTransactional checks a TxnOffsetCommit and returns its batch, or nil if there is nothing
// to write. The offsets are staged when that batch is replayed.
func (s *State) PrepareTransactional(commit Commit, producerID int64, epoch int16) (record.Batch, error) {
	commit.Transactional = true
	_, records, err := s.prepareCommit(commit)
	if err != nil || len(records) == 0 {
		return nil, err
	}
	builder := record.Builder{
		Producer: &record.Producer{ID: producerID, Epoch: epoch, BaseSequence: -1, Transactional: true},
	}
	for _, r := range records {
		builder.Add(s.Env.Now().UnixMilli(), r.Key, r.Value)
	}
	return builder.Build(), nil
}

type offsetUpdate struct {
	key   offsets.Key
	value kmsg.OffsetCommitValue
}

// prepareCommit validates the sender and the limits. It returns the updates to apply, and the records
// to write for them.
func (s *State) prepareCommit(commit Commit) ([]offsetUpdate, []shard.Record, error) {
	g := s.groups[commit.Group]
	if g == nil && commit.Generation >= 0 {
		return nil, nil, kerr.GroupIDNotFound
	}
	if err := g.membershipOrNone().ValidateOffsetCommit(commit); err != nil {
		return nil, nil, err
	}
	if err := s.makeRoomForOffsets(commit); err != nil {
		return nil, nil, err
	}

	updates := make([]offsetUpdate, 0, len(commit.Offsets))
	records := make([]shard.Record, 0, len(commit.Offsets))
	size, now := 0, s.Env.Now().UnixMilli()
	for i := range commit.Offsets {
		o := &commit.Offsets[i]
		if id, _, ok := s.Topics.Lookup(o.Topic); !ok || id != o.TopicID {
			if name, _ := s.Topics.Stored(o.TopicID); name != "" {
				// The topic was deleted after the request was validated, but can be undeleted. It would
				// then lack this offset, so the commit must not succeed. The client retries.
				return nil, nil, kerr.CoordinatorLoadInProgress
			}
			continue // the topic has just been deleted for good, and this offset would go with it
		}
		if err := s.clearKeyFor(commit.key(o), o.TopicID); err != nil {
			return nil, nil, err
		}
		update := offsetUpdate{commit.key(o), o.Value(now, commit.RetentionMillis, s.Env.Level())}
		r := offsets.Record(update.key, &update.value)
		// Every key repeats the group id, so the records can be far larger than the request.
		size += r.Size()
		if size > s.Env.Capacity() {
			return nil, nil, s.tooLarge(commit.Group)
		}
		updates, records = append(updates, update), append(records, r)
	}
	return updates, records, nil
}

func (c *Commit) key(o *offsets.Offset) offsets.Key {
	return offsets.Key{Group: c.Group, Topic: o.Topic, Partition: o.Partition}
}

// ValidateOffsetFetch checks the member id and member epoch of an OffsetFetch.
func (s *State) ValidateOffsetFetch(id string, memberID *string, epoch int32) error {
	return s.groups[id].membershipOrNone().ValidateOffsetFetch(memberID, epoch)
}

// DeleteOffsets serves OffsetDelete.
func (s *State) DeleteOffsets(req *kmsg.OffsetDeleteRequest) *kmsg.OffsetDeleteResponse {
	g := s.groups[req.Group]
	if g == nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: kerr.GroupIDNotFound.Code}
	}
	if err := g.membershipOrNone().ValidateOffsetDelete(); err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: shard.Code(err)}
	}
	s.ScheduleExpiryCheck(g)
	// Move first, so that the request cannot delete the offsets of a deleted topic of the same name.
	if err := s.moveOffsets(g.ID); err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: shard.Code(err)}
	}
	resp := &kmsg.OffsetDeleteResponse{}
	for _, t := range req.Topics {
		answer := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		_, count, _ := s.Topics.Lookup(t.Topic)
		for _, p := range t.Partitions {
			out := kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition}
			switch key := (offsets.Key{Group: g.ID, Topic: t.Topic, Partition: p.Partition}); {
			case p.Partition < 0 || p.Partition >= count:
				out.ErrorCode = kerr.UnknownTopicOrPartition.Code
			case g.membershipOrNone().IsSubscribedTo(t.Topic):
				out.ErrorCode = kerr.GroupSubscribedToTopic.Code
			case s.offsets.Has(key):
				if err := s.removeOffsets(key); err != nil {
					return &kmsg.OffsetDeleteResponse{ErrorCode: shard.Code(err)}
				}
			}
			answer.Partitions = append(answer.Partitions, out)
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}

// removeOffsets writes and applies a tombstone for each key. Each is a separate write, because together
// they may not fit in one batch.
func (s *State) removeOffsets(keys ...offsets.Key) error {
	for _, key := range keys {
		if err := s.Write(key.Group, offsets.Record(key, nil)); err != nil {
			return err
		}
		s.offsets.Apply(key, nil)
	}
	return nil
}
