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

// replacedDelay is the least time for which a topic is kept that an undeletion has replaced. Nobody
// asked for its records to go, whatever its settings say.
const replacedDelay = 24 * time.Hour

// delete takes topics from their clients, on behalf of a principal. They are kept for as long as their
// settings say and at least minDelay, where the format level can hold that.
func (d *draft) delete(by string, minDelay time.Duration, topics ...*metadata.Topic) {
	var records []metadata.Record
	var kept []protocol.TopicID
	for _, t := range topics {
		delay := max(d.settings().Topic(t.Settings).DeleteDelay, minDelay)
		if delay == 0 || d.Image.Level() < format.Level2 {
			records = append(records, &metadata.DeleteTopic{ID: t.ID})
		} else {
			records, kept = append(records, d.keep(t, by, delay)), append(kept, t.ID)
		}
	}
	d.add(records...)
	d.beginEpochs("the topic was deleted", kept...)
}

func (d *draft) keep(t *metadata.Topic, by string, delay time.Duration) *metadata.KeepTopic {
	record := &metadata.KeepTopic{ID: t.ID, At: d.Now.UnixMilli(), Until: d.Now.Add(delay).UnixMilli(), By: by}
	// The topics of one name stay in the order of their deletion, whatever the clocks do.
	for _, earlier := range d.Image.DeletedTopicsNamed(t.Name) {
		record.At = max(record.At, earlier.Deletion.At+1)
	}
	return record
}

// beginEpochs follows a change of topics' names. Each broker opens their logs again under the new
// name, so a leader knows nothing of its followers, as after an election.
func (d *draft) beginEpochs(reason string, ids ...protocol.TopicID) {
	topics := make([]*metadata.Topic, len(ids))
	for i, id := range ids {
		topics[i] = d.Image.StoredTopic(id)
	}
	d.sweepTopics(slices.Values(topics), reason, func(r *revision) { r.newLeaderEpoch = true })
}

// An Undeletion asks for a deleted topic back. Rights go by names, so it has both name and id.
type Undeletion struct {
	Name string
	ID   protocol.TopicID
	// Replace deletes the topic that has the name now, if there is one.
	Replace bool
	// Principal is who asks. With OnlyOwn it gets only a topic that it deleted itself: its rights to the
	// name may be younger than the records.
	Principal string
	OnlyOwn   bool
}

// PrepareUndelete is the first of two steps. It frees the name, and has the coordinators serve the
// topic's offsets. replaced is the topic that it deletes for that, or nil. Repeating either step
// changes nothing.
func (v View) PrepareUndelete(u Undeletion) (_ Decision, replaced *metadata.Topic, _ error) {
	d := v.draft()
	t, replaced, err := d.makeWayFor(u)
	if err != nil || !t.Deleted() {
		return Decision{}, nil, err
	}
	for _, namesake := range d.Image.DeletedTopicsNamed(u.Name) {
		if kept, returning := namesake.Kept(), namesake.ID == t.ID; kept.Returning != returning {
			kept.Returning = returning
			d.add(kept)
		}
	}
	return d.Decision, replaced, nil
}

// Undelete gives a deleted topic back to its clients. Its leaders and ISRs were kept up meanwhile.
func (v View) Undelete(u Undeletion) (_ Decision, replaced *metadata.Topic, _ error) {
	d := v.draft()
	t, replaced, err := d.makeWayFor(u)
	if err != nil || !t.Deleted() {
		return Decision{}, nil, err
	}
	d.add(&metadata.UndeleteTopic{ID: t.ID})
	d.beginEpochs("the topic was undeleted", t.ID)
	return d.Decision, replaced, nil
}

// makeWayFor finds the topic, which may be back already, and sees to it that its name is free.
func (d *draft) makeWayFor(u Undeletion) (t, replaced *metadata.Topic, _ error) {
	if err := d.Image.Level().Require(format.Level2, "undeleting a topic"); err != nil {
		return nil, nil, err
	}
	holder := d.Image.Topic(u.Name)
	if holder != nil && holder.ID == u.ID {
		return holder, nil, nil
	}
	t = d.Image.StoredTopic(u.ID)
	switch {
	case t == nil || !t.Deleted() || t.Deletion.Name != u.Name:
		return nil, nil, refusal.New(kerr.UnknownTopicOrPartition,
			"no deleted topic %.300q with the id %s is kept", u.Name, u.ID)
	case u.OnlyOwn && (t.Deletion.By == "" || t.Deletion.By != u.Principal):
		return nil, nil, refusal.New(kerr.TopicAuthorizationFailed, "another user deleted it; "+
			"ask that user to undelete it, or one who has Alter on the cluster")
	case holder != nil && !u.Replace:
		return nil, nil, refusal.New(kerr.TopicAlreadyExists, "another topic has taken the name since; "+
			"--replace deletes that one, and keeps it in its turn")
	case holder != nil && !d.Config.DeleteTopicEnable:
		return nil, nil, refusal.New(kerr.TopicDeletionDisabled,
			"another topic has taken the name since, and delete.topic.enable is false")
	case holder != nil:
		d.delete(u.Principal, replacedDelay, holder)
	}
	if refused := d.checkNewName(u.Name); refused != nil {
		return nil, nil, refused
	}
	if refused := d.checkRoom(int(t.PartitionCount())); refused != nil {
		return nil, nil, refused
	}
	return t, holder, nil
}

// Purge ends those of the topics that are deleted, for good. It passes over any that is gone, so it
// may be repeated, and any that has been undeleted since somebody chose it.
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

// PurgeExpired ends the deleted topics whose time is up. It may leave some for the next call.
func (v View) PurgeExpired() Decision {
	var expired []protocol.TopicID
	for t := range v.Image.DeletedTopics() {
		if t.Deletion.Until <= v.Now.UnixMilli() && len(expired) < maxExpiredPerDecision {
			expired = append(expired, t.ID)
		}
	}
	return v.Purge(expired...)
}

// purgeBeyondLimit follows the creation of partitions. Deleted topics never keep a client from
// creating one, and never take the cluster past its limit either: the oldest make room.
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

// ConfirmRemovals ends the removals that a broker has carried out.
func (v View) ConfirmRemovals(m Member, removals []metadata.Removal) (Decision, error) {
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

// doubtDeletions is for a quorum that may have forgotten its last decisions. Those may have moved a
// replica back, or undeleted a topic, so nothing is deleted on the strength of older ones.
func (d *draft) doubtDeletions() {
	var records []metadata.Record
	for r := range d.Image.Removals() {
		records = append(records, &metadata.SetRemoval{Removal: r})
	}
	for t := range d.Image.DeletedTopics() {
		kept := t.Kept()
		kept.Until, kept.Returning = metadata.Forever, false
		records = append(records, kept)
	}
	d.add(records...)
}

// checkCase refuses a name that the file system could not tell from another topic's.
func (d *draft) checkCase(name string) *refusal.Error {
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
