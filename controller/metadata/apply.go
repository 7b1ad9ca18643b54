package metadata

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ottla-dev/ottla/protocol"
)

// Apply returns the image that results from applying the records of the entry at a Raft index. It does
// not modify m. With no records it only advances the index.
//
// An error means that the records do not fit this image, or are damaged. The node must then stop, because
// its metadata could differ from that of the other nodes.
func (m *Image) Apply(index uint64, records []Record) (*Image, error) {
	if index < m.index {
		return nil, fmt.Errorf("metadata entry %d comes after entry %d", index, m.index)
	}
	e := edit{Image: new(*m), owner: new(owner), owned: make(map[protocol.TopicID]*Topic)}
	e.index = index
	for i, r := range records {
		if _, first := r.(*CreateCluster); !first && e.level == 0 {
			return nil, fmt.Errorf("metadata entry %d: record %d (%T) comes before the cluster is founded",
				index, i, r)
		}
		if err := r.apply(&e); err != nil {
			return nil, fmt.Errorf("metadata entry %d: record %d (%T): %w", index, i, r, err)
		}
	}
	return e.Image, nil
}

// An edit is an image under construction.
type edit struct {
	*Image
	owner *owner
	owned map[protocol.TopicID]*Topic // the topics that this edit created or copied, and so may modify
}

// topic returns a topic that may be modified in place. It copies the topic on its first use in this edit.
func (e *edit) topic(id protocol.TopicID) (*Topic, error) {
	if t := e.owned[id]; t != nil {
		return t, nil
	}
	shared := e.StoredTopic(id)
	if shared == nil {
		return nil, fmt.Errorf("there is no topic with id %s", id)
	}
	t := new(*shared)
	t.pages = slices.Clone(t.pages)
	e.link(t)
	return t, nil
}

// link puts t into the trees by name and by id.
func (e *edit) link(t *Topic) {
	priority := priorityOf(t.ID)
	if t.Deleted() {
		e.deleted = e.deleted.put(e.owner, deletedKey(t), priority, t)
	} else {
		e.byName = e.byName.put(e.owner, t.Name, priority, t)
	}
	e.byID = e.byID.put(e.owner, string(t.ID[:]), priority, t)
	e.owned[t.ID] = t
}

// addTopic adds t to the trees and the totals. t is either new, or was taken out by removeTopic.
func (e *edit) addTopic(t *Topic) {
	e.link(t)
	if !t.Deleted() && strings.ContainsAny(t.Name, "._") {
		e.byMetricName = e.byMetricName.put(e.owner, metricName(t.Name), priorityOf(t.ID), t.Name)
	}
	e.count(t, 1, int(t.count))
}

// removeTopic reverses addTopic.
func (e *edit) removeTopic(t *Topic) {
	if t.Deleted() {
		e.deleted = e.deleted.remove(e.owner, deletedKey(t))
	} else {
		e.byName = e.byName.remove(e.owner, t.Name)
		e.byMetricName = e.byMetricName.remove(e.owner, metricName(t.Name))
	}
	e.byID = e.byID.remove(e.owner, string(t.ID[:]))
	delete(e.owned, t.ID)
	e.count(t, -1, -int(t.count))
}

// count adds to the totals of live topics or of deleted topics, whichever t belongs to.
func (e *edit) count(t *Topic, topics, partitions int) {
	if t.Deleted() {
		e.deletedCount += topics
		e.deletedPartitionCount += partitions
	} else {
		e.topicCount += topics
		e.partitionCount += partitions
	}
}

func (r *CreateCluster) apply(e *edit) error {
	if e.clusterID != "" {
		return fmt.Errorf("the cluster was already founded as %q", e.clusterID)
	}
	if r.ClusterID == "" || r.Level < 1 {
		return errors.New("a cluster needs an id and a level")
	}
	e.clusterID, e.level = r.ClusterID, r.Level
	return nil
}

func (r *SetLevel) apply(e *edit) error {
	if r.Level < e.level {
		return fmt.Errorf("the level cannot fall from %d to %d", e.level, r.Level)
	}
	e.level = r.Level
	return nil
}

func (r *PutBroker) apply(e *edit) error {
	b := new(r.Broker)
	if b.Epoch == 0 {
		b.Epoch = int64(e.index)
	}
	if old := e.Broker(b.ID); old != nil && b.Epoch < old.Epoch {
		return fmt.Errorf("the epoch of broker %d cannot fall from %d to %d", b.ID, old.Epoch, b.Epoch)
	}
	e.brokers = withRegistration(e.brokers, b)
	return nil
}

func (r *RemoveBroker) apply(e *edit) error {
	e.brokers = withoutRegistration(e.brokers, r.ID)
	e.endRemovalsOf(r.ID)
	return nil
}

func (r *PutController) apply(e *edit) error {
	e.controllers = withRegistration(e.controllers, new(r.Controller))
	return nil
}

func (r *RemoveController) apply(e *edit) error {
	e.controllers = withoutRegistration(e.controllers, r.ID)
	return nil
}

func (r *SetBrokerSettings) apply(e *edit) error {
	all := map[int32]map[string]string{}
	maps.Copy(all, e.settings)
	all[r.ID] = r.Settings
	if len(r.Settings) == 0 {
		delete(all, r.ID)
	}
	e.settings = all
	return nil
}

func (r *CreateTopic) apply(e *edit) error {
	if CheckTopicName(r.Name) != nil {
		return fmt.Errorf("%q is not a topic name", r.Name)
	}
	if e.Topic(r.Name) != nil || e.StoredTopic(r.ID) != nil || e.Collision(r.Name) != "" {
		return fmt.Errorf("the name %q or the id %s is taken", r.Name, r.ID)
	}
	e.addTopic(&Topic{Name: r.Name, ID: r.ID, Settings: r.Settings, Grows: r.Grows})
	return nil
}

func (r *UpdateTopic) apply(e *edit) error {
	t, err := e.topic(r.ID)
	if err != nil {
		return err
	}
	t.Settings, t.Grows = r.Settings, r.Grows
	return nil
}

func (r *DeleteTopic) apply(e *edit) error {
	t, err := e.topic(r.ID)
	if err != nil {
		return err
	}
	e.removeTopic(t)
	e.addTopicRemovals(t)
	return nil
}

func (r *PutPartition) apply(e *edit) error {
	t, err := e.topic(r.TopicID)
	if err != nil {
		return err
	}
	p := new(r.Partition)
	switch old := t.Partition(r.Index); {
	case len(p.Replicas) == 0:
		return fmt.Errorf("%s-%d has no replicas", t.Name, r.Index)
	case r.Index == t.count:
		e.count(t, 0, 1)
	case old == nil:
		return fmt.Errorf("%s has %d partitions, so %d cannot be the next", t.Name, t.count, r.Index)
	case p.Epoch <= old.Epoch || p.LeaderEpoch < old.LeaderEpoch:
		return fmt.Errorf("%s-%d: epoch %d with leader epoch %d does not follow %d with %d",
			t.Name, r.Index, p.Epoch, p.LeaderEpoch, old.Epoch, old.LeaderEpoch)
	default:
		e.updateRemovals(t.ID, r.Index, old.Replicas, p.Replicas)
	}
	t.put(e.owner, r.Index, p)
	return nil
}

func (r *ReserveProducerIDs) apply(e *edit) error {
	if r.Next <= e.nextProducerID {
		return fmt.Errorf("producer ids up to %d were given out already", e.nextProducerID)
	}
	e.nextProducerID = r.Next
	return nil
}
