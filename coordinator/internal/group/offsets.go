package group

import (
	"math"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// A Commit is an OffsetCommit request, less the partitions that were refused by themselves.
type Commit struct {
	Group      string
	MemberID   string
	InstanceID *string
	Generation int32
	// RetentionMillis overrides the broker's retention, unless it is -1.
	RetentionMillis int64
	Offsets         []Offset
	// KnowsNoEpochs marks a version of the request that is too old for the consumer protocol.
	KnowsNoEpochs bool

	transactional bool
}

// anonymous reports whether the commit names no member. A producer from before KIP-447 cannot,
// and relies on its transactional id to be fenced.
func (c Commit) anonymous() bool { return c.Generation < 0 && c.MemberID == "" && c.InstanceID == nil }

// An Offset is one partition of a [Commit].
type Offset struct {
	Topic       string
	TopicID     protocol.TopicID
	Partition   int32
	Offset      int64
	LeaderEpoch int32
	Metadata    string
	Timestamp   int64 // of the commit in Unix milliseconds, if positive; otherwise now
}

// Commit stores all of the offsets or none. It returns GROUP_ID_NOT_FOUND to a member of a group
// that does not exist.
func (s *State) Commit(commit Commit) error {
	updates, records, err := s.prepareCommit(commit)
	if err != nil {
		return err
	}
	if err := s.write(commit.Group, records...); err != nil {
		return err
	}
	for i := range updates {
		s.applyOffset(updates[i].key, &updates[i].value)
	}
	s.counters.OffsetCommits.Add(int64(len(updates)))
	s.watchExpiry(s.ensureGroup(commit.Group))
	return nil
}

type offsetUpdate struct {
	key   offsetKey
	value kmsg.OffsetCommitValue
}

// prepareCommit checks the sender, and returns what to apply and the records that say so.
func (s *State) prepareCommit(commit Commit) ([]offsetUpdate, []shard.Record, error) {
	if err := s.admitCommit(commit); err != nil {
		return nil, nil, err
	}
	if err := s.roomForOffsets(commit); err != nil {
		return nil, nil, err
	}

	updates := make([]offsetUpdate, 0, len(commit.Offsets))
	records := make([]shard.Record, 0, len(commit.Offsets))
	size := 0
	for i := range commit.Offsets {
		o := &commit.Offsets[i]
		if id, _, ok := s.topics.Lookup(o.Topic); !ok || id != o.TopicID {
			continue // deleted since the request was checked, and this offset with it
		}
		update := offsetUpdate{
			offsetKey{commit.Group, o.Topic, o.Partition}, s.offsetValue(o, commit.RetentionMillis),
		}
		r := offsetRecord(commit.Group, o.Topic, o.Partition, &update.value)
		// Every key repeats the group id, so the records can be far larger than the request.
		if size += r.Size(); size > s.env.Capacity() {
			return nil, nil, s.tooLarge(commit.Group)
		}
		updates, records = append(updates, update), append(records, r)
	}
	return updates, records, nil
}

func (s *State) admitCommit(commit Commit) error {
	switch g := s.groups[commit.Group]; {
	case g.modern() != nil:
		return g.consumers.admitCommit(commit)
	case g != nil:
		return g.classic.admitCommit(commit)
	case commit.Generation >= 0:
		return kerr.GroupIDNotFound
	}
	return nil
}

func (s *State) offsetValue(o *Offset, retentionMillis int64) kmsg.OffsetCommitValue {
	now := s.env.Now().UnixMilli()
	value := kmsg.OffsetCommitValue{
		Offset: o.Offset, Metadata: o.Metadata, CommitTimestamp: now,
		LeaderEpoch: -1, ExpireTimestamp: -1,
	}
	if o.Timestamp > 0 {
		value.CommitTimestamp = o.Timestamp
	}
	if retentionMillis == -1 {
		value.Version, value.LeaderEpoch, value.TopicID = offsetVersion, o.LeaderEpoch, o.TopicID
	} else {
		value.Version, value.ExpireTimestamp = expiringOffsetVersion, later(now, retentionMillis)
	}
	return value
}

// later adds milliseconds to a time without overflowing.
func later(at, delay int64) int64 {
	if delay > 0 && at > math.MaxInt64-delay {
		return math.MaxInt64
	}
	return at + delay
}

// admitCommit keeps a member that has lost its partitions from overwriting the new owner's
// offsets. Commits are welcome while joins are collected: that is when members save their place.
func (c *classic) admitCommit(commit Commit) error {
	if commit.Generation < 0 && c.phase == empty {
		return nil
	}
	if commit.transactional && commit.anonymous() {
		return nil
	}
	m, err := c.findCurrent(commit.MemberID, commit.InstanceID, commit.Generation)
	if err != nil || commit.transactional { // the producer sent it, so it is no sign of the member's life
		return err
	}
	if c.phase == completing {
		return kerr.RebalanceInProgress
	}
	c.renewSession(m)
	return nil
}

// NoOffset is the answer for a partition with no committed offset, or with an error.
func NoOffset(partition int32, err error) kmsg.OffsetFetchResponseGroupTopicPartition {
	return kmsg.OffsetFetchResponseGroupTopicPartition{
		Partition: partition, Offset: -1, LeaderEpoch: -1, Metadata: new(""),
		ErrorCode: shard.Code(err),
	}
}

// Fetch returns a group's offsets for the named topics, or all of them if topics is nil. With
// requireStable, an offset that an open transaction may yet change is an error (KIP-447).
func (s *State) Fetch(
	id string, topics []kmsg.OffsetFetchRequestGroupTopic, requireStable bool,
) []kmsg.OffsetFetchResponseGroupTopic {
	var offsets map[string]map[int32]position
	if g := s.groups[id]; g != nil {
		offsets = g.offsets
	}
	all := topics == nil
	if all {
		for _, name := range sortedKeys(offsets) {
			topicID, _, _ := s.topics.Lookup(name)
			topics = append(topics, kmsg.OffsetFetchRequestGroupTopic{
				Topic: name, TopicID: topicID, Partitions: sortedKeys(offsets[name]),
			})
		}
	}
	var answers []kmsg.OffsetFetchResponseGroupTopic
	for _, t := range topics {
		answer := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
		orphaned := s.orphanTest(t.Topic)
		for _, partition := range t.Partitions {
			p, at := NoOffset(partition, nil), offsets[t.Topic][partition]
			switch found := at.committed && !orphaned(at.value); {
			case all && !found:
				continue
			case requireStable && at.awaits(orphaned):
				p.ErrorCode = kerr.UnstableOffsetCommit.Code
			case found:
				p.Offset, p.LeaderEpoch, *p.Metadata = at.value.Offset, at.value.LeaderEpoch, at.value.Metadata
			}
			answer.Partitions = append(answer.Partitions, p)
		}
		if !all || len(answer.Partitions) > 0 {
			answers = append(answers, answer)
		}
	}
	return answers
}

// DeleteOffsets serves OffsetDelete.
func (s *State) DeleteOffsets(req *kmsg.OffsetDeleteRequest) *kmsg.OffsetDeleteResponse {
	g := s.groups[req.Group]
	switch {
	case g == nil:
		return &kmsg.OffsetDeleteResponse{ErrorCode: kerr.GroupIDNotFound.Code}
	case g.classic.phase != empty && g.classic.protocolType != consumerProtocolType:
		// There is no telling which topics such members use.
		return &kmsg.OffsetDeleteResponse{ErrorCode: kerr.NonEmptyGroup.Code}
	}
	s.watchExpiry(g)
	resp := &kmsg.OffsetDeleteResponse{}
	for _, t := range req.Topics {
		answer := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		_, count, _ := s.topics.Lookup(t.Topic)
		for _, p := range t.Partitions {
			out := kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition}
			switch _, held := g.offsets[t.Topic][p.Partition]; {
			case p.Partition < 0 || p.Partition >= count:
				out.ErrorCode = kerr.UnknownTopicOrPartition.Code
			case g.consumes(t.Topic):
				out.ErrorCode = kerr.GroupSubscribedToTopic.Code
			case held:
				if err := s.removeOffset(g, t.Topic, p.Partition); err != nil {
					return &kmsg.OffsetDeleteResponse{ErrorCode: shard.Code(err)}
				}
			}
			answer.Partitions = append(answer.Partitions, out)
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}
