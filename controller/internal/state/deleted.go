package state

import (
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/refusal"
	"github.com/ottla-dev/ottla/protocol"
)

// replacedDelay is the least time for which a topic is kept after an undeletion has replaced it. Nobody
// asked to delete its records, so it is kept even if its settings make deletions final.
const replacedDelay = 24 * time.Hour

// delete deletes topics on behalf of the principal by. From format level 2 on, each topic is hidden from
// clients but kept, for as long as its settings say and for at least minDelay. Otherwise it is gone at
// once.
func (d *draft) delete(by string, minDelay time.Duration, topics ...*metadata.Topic) {
	var records []metadata.Record
	var kept []protocol.TopicID
	for _, t := range topics {
		delay := max(d.settings().Topic(t.Settings).DeleteDelay, minDelay)
		if delay == 0 || d.Image.Level() < format.Level2 {
			records = append(records, &metadata.DeleteTopic{ID: t.ID})
		} else {
			records = append(records, d.keepRecord(t, by, delay))
			kept = append(kept, t.ID)
		}
	}
	d.add(records...)
	d.bumpLeaderEpochs("the topic was deleted", kept...)
}

func (d *draft) keepRecord(t *metadata.Topic, by string, delay time.Duration) *metadata.KeepTopic {
	record := &metadata.KeepTopic{ID: t.ID, At: d.Now.UnixMilli(), Until: d.Now.Add(delay).UnixMilli(), By: by}
	// Deleted topics with the same name sort by At. Keep them in the order of their deletion even if the
	// clock has gone back.
	for _, earlier := range d.Image.DeletedTopicsNamed(t.Name) {
		record.At = max(record.At, earlier.Deletion.At+1)
	}
	return record
}

// bumpLeaderEpochs starts a new leader epoch in every partition of topics that have just been renamed.
// Each broker reopens their logs under the new name, so a leader then knows nothing of its followers, as
// after an election.
func (d *draft) bumpLeaderEpochs(reason string, ids ...protocol.TopicID) {
	topics := make([]*metadata.Topic, len(ids))
	for i, id := range ids {
		topics[i] = d.Image.StoredTopic(id)
	}
	d.reviseTopics(slices.Values(topics), reason, func(r *revision) { r.bumpLeaderEpoch = true })
}

// An Undeletion asks for a deleted topic back. It has the name as well as the id, because ACLs apply to
// names.
type Undeletion struct {
	Name string
	ID   protocol.TopicID
	// Replace deletes the topic that has the name now, if there is one.
	Replace bool
	// Principal is who asks. If OnlyOwn is set, the principal can undelete only a topic that it deleted
	// itself. It may have been given its rights to the name after someone else wrote the records.
	Principal string
	OnlyOwn   bool
}

// PrepareUndelete is the first of an undeletion's two steps, and [View.Undelete] is the second. It frees
// the name, and has the group coordinators serve the topic's committed offsets again. replaced is the
// topic that it deleted to free the name, or nil. Repeating either step changes nothing.
func (v View) PrepareUndelete(u Undeletion) (_ Decision, replaced *metadata.Topic, _ error) {
	d := v.draft()
	t, replaced, err := d.freeNameFor(u)
	if err != nil || !t.Deleted() {
		return Decision{}, nil, err
	}
	for _, sameName := range d.Image.DeletedTopicsNamed(u.Name) {
		record := sameName.KeepRecord()
		if returning := sameName.ID == t.ID; record.Returning != returning {
			record.Returning = returning
			d.add(record)
		}
	}
	return d.Decision, replaced, nil
}

// Undelete makes a deleted topic visible to clients again. It needs no election, because a deleted topic
// keeps its leaders and ISRs.
func (v View) Undelete(u Undeletion) (_ Decision, replaced *metadata.Topic, _ error) {
	d := v.draft()
	t, replaced, err := d.freeNameFor(u)
	if err != nil || !t.Deleted() {
		return Decision{}, nil, err
	}
	d.add(&metadata.UndeleteTopic{ID: t.ID})
	d.bumpLeaderEpochs("the topic was undeleted", t.ID)
	return d.Decision, replaced, nil
}

// freeNameFor finds the topic to undelete, and deletes the topic that has taken its name if u allows
// that. If an earlier try has already undeleted the topic, it just returns it.
func (d *draft) freeNameFor(u Undeletion) (t, replaced *metadata.Topic, _ error) {
	if err := d.Image.Level().Require(format.Level2, "undeleting a topic"); err != nil {
		return nil, nil, err
	}
	current := d.Image.Topic(u.Name)
	if current != nil && current.ID == u.ID {
		return current, nil, nil
	}
	t = d.Image.StoredTopic(u.ID)
	switch {
	case t == nil || !t.Deleted() || t.Deletion.Name != u.Name:
		return nil, nil, refusal.New(kerr.UnknownTopicOrPartition,
			"no deleted topic %.300q with the id %s is kept", u.Name, u.ID)
	case u.OnlyOwn && (t.Deletion.By == "" || t.Deletion.By != u.Principal):
		return nil, nil, refusal.New(kerr.TopicAuthorizationFailed, "another user deleted it; "+
			"ask that user to undelete it, or one who has Alter on the cluster")
	case current != nil && !u.Replace:
		return nil, nil, refusal.New(kerr.TopicAlreadyExists, "another topic has taken the name since; "+
			"--replace deletes that one, and keeps it in its turn")
	case current != nil && !d.Config.DeleteTopicEnable:
		return nil, nil, refusal.New(kerr.TopicDeletionDisabled,
			"another topic has taken the name since, and delete.topic.enable is false")
	case current != nil:
		d.delete(u.Principal, replacedDelay, current)
	}
	if refused := d.checkNewName(u.Name); refused != nil {
		return nil, nil, refused
	}
	if refused := d.checkPartitionLimit(int(t.PartitionCount())); refused != nil {
		return nil, nil, refused
	}
	return t, current, nil
}

// Purge removes deleted topics for good. It skips a topic that is already gone, so it may be repeated. It
// also skips one that has been undeleted since the caller chose it.
func (v View) Purge(ids ...protocol.TopicID) Decision {
	d := v.draft()
	for _, id := range ids {
		if t := d.Image.StoredTopic(id); t != nil && t.Deleted() {
			d.add(&metadata.DeleteTopic{ID: id})
		}
	}
	return d.Decision
}

// maxExpiredPerDecision keeps one Raft entry small.
const maxExpiredPerDecision = 1000

// PurgeExpired purges the deleted topics whose time is up. It may leave some for the next call.
func (v View) PurgeExpired() Decision {
	var expired []protocol.TopicID
	for t := range v.Image.DeletedTopics() {
		if t.Deletion.Until <= v.Now.UnixMilli() && len(expired) < maxExpiredPerDecision {
			expired = append(expired, t.ID)
		}
	}
	return v.Purge(expired...)
}

// purgeBeyondLimit purges the oldest deleted topics until the cluster is within ottla.max.partitions
// again. It is called after partitions are created, so that deleted topics never keep a client from
// creating one.
func (d *draft) purgeBeyondLimit() {
	excess := func() bool {
		return d.Image.PartitionCount()+d.Image.DeletedPartitionCount() > d.settings().MaxPartitions
	}
	if !excess() {
		return
	}
	for _, t := range d.Image.DeletedTopicsByAge() {
		if excess() {
			d.add(&metadata.DeleteTopic{ID: t.ID})
		}
	}
}

// ConfirmRemovals clears the removals that a broker has carried out.
func (v View) ConfirmRemovals(m BrokerProcess, removals []metadata.Removal) (Decision, error) {
	if err := v.CheckBroker(m); err != nil {
		return Decision{}, err
	}
	var records []metadata.Record
	for _, r := range removals {
		if r.Broker == m.ID && v.Image.RemovalDue(r) {
			records = append(records, &metadata.SetRemoval{Removal: r})
		}
	}
	return Decision{Records: records}, nil
}

// cancelPendingDeletions clears every removal, and keeps every deleted topic with no time limit. It is
// for a quorum that may have lost its last entries. Those may have moved a replica back or undeleted a
// topic, so it is not safe to delete anything because of older entries.
func (d *draft) cancelPendingDeletions() {
	var records []metadata.Record
	for r := range d.Image.Removals() {
		records = append(records, &metadata.SetRemoval{Removal: r})
	}
	for t := range d.Image.DeletedTopics() {
		record := t.KeepRecord()
		record.Until = metadata.Forever
		record.Returning = false
		records = append(records, record)
	}
	d.add(records...)
}

// checkCaseCollision refuses a name that differs from another topic's only in case, if the file system
// ignores case.
func (d *draft) checkCaseCollision(name string) *refusal.Error {
	if !d.IgnoresCase {
		return nil
	}
	for t := range d.Image.Topics() {
		if strings.EqualFold(t.Name, name) {
			return refusal.New(kerr.InvalidTopicException, "Topic '%s' collides with existing topic: %s. File "+
				"names ignore case here: choose another name, or put log.dirs on a volume that tells case apart.",
				name, t.Name)
		}
	}
	return nil
}
