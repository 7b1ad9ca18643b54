package metadata

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"

	pb "github.com/ottla-dev/ottla/controller/internal/metadatapb"
	"github.com/ottla-dev/ottla/protocol"
)

// A Deletion marks a topic that a client has deleted, and that the cluster keeps so that it can be
// undeleted.
//
// Such a topic is renamed to its [protocol.DeletedName], and is otherwise unchanged. It has leaders, ISRs
// and replicas like any other, so its records are just as safe. Only the methods of [Image] that have
// Stored or Deleted in their names show it.
type Deletion struct {
	Name      string // the name that it had before
	At, Until int64  // when it was deleted and when it is purged, in Unix milliseconds; Until may be Forever
	// Returning says that the topic is about to be undeleted. Coordinators serve its committed offsets
	// from then on, so a consumer that finds the topic finds its offsets too.
	Returning bool
	By        string // the principal that deleted it, or "" if that is not known
}

// Forever is the Until of a deleted topic that never expires.
const Forever = math.MaxInt64

// KeepTopic hides a topic from clients but keeps its data, or changes the [Deletion] of a topic that is
// already hidden. [DeleteTopic] purges it.
type KeepTopic struct {
	ID        protocol.TopicID
	At, Until int64
	Returning bool
	By        string
}

// UndeleteTopic gives a deleted topic its name back.
type UndeleteTopic struct{ ID protocol.TopicID }

// Deleted reports whether the topic is kept after its deletion.
func (t *Topic) Deleted() bool { return t.Deletion != nil }

// KeepRecord returns the record that would give a topic this deleted topic's [Deletion].
func (t *Topic) KeepRecord() *KeepTopic {
	d := t.Deletion
	return &KeepTopic{ID: t.ID, At: d.At, Until: d.Until, Returning: d.Returning, By: d.By}
}

// StoredTopic is like [Image.TopicByID], but also finds a deleted topic.
func (m *Image) StoredTopic(id protocol.TopicID) *Topic { return m.byID.get(string(id[:])) }

// StoredTopics yields all topics that have replicas: those of [Image.Topics], then the deleted ones.
func (m *Image) StoredTopics() iter.Seq[*Topic] {
	return func(yield func(*Topic) bool) { _ = m.byName.walk(yield) && m.deleted.walk(yield) }
}

// DeletedTopics yields the deleted topics, sorted by their former names and then with the oldest first.
func (m *Image) DeletedTopics() iter.Seq[*Topic] {
	return func(yield func(*Topic) bool) { m.deleted.walk(yield) }
}

// DeletedTopicsNamed returns the deleted topics that had a name, the oldest first.
func (m *Image) DeletedTopicsNamed(name string) (topics []*Topic) {
	if m.deleted == nil {
		return nil
	}
	m.deleted.walkUnder(name+"\x00", func(t *Topic) bool {
		topics = append(topics, t)
		return true
	})
	return topics
}

// DeletedTopicsByAge returns the deleted topics, the oldest first.
func (m *Image) DeletedTopicsByAge() []*Topic {
	return slices.SortedStableFunc(m.DeletedTopics(), func(a, b *Topic) int {
		return cmp.Compare(a.Deletion.At, b.Deletion.At)
	})
}

// DeletedTopicCount is the number of deleted topics that are kept.
func (m *Image) DeletedTopicCount() int { return m.deletedCount }

// DeletedPartitionCount is the number of partitions of the deleted topics.
func (m *Image) DeletedPartitionCount() int { return m.deletedPartitionCount }

// deletedKey sorts deleted topics by former name, and then by the time of deletion.
func deletedKey(t *Topic) string {
	key := binary.BigEndian.AppendUint64([]byte(t.Deletion.Name+"\x00"), uint64(t.Deletion.At))
	return string(append(key, t.ID[:]...))
}

// walkUnder yields the values whose keys start with prefix.
func (n *treeNode[V]) walkUnder(prefix string, yield func(V) bool) bool {
	switch {
	case n == nil:
		return true
	case strings.HasPrefix(n.key, prefix):
		return n.left.walkUnder(prefix, yield) && yield(n.value) && n.right.walkUnder(prefix, yield)
	case n.key < prefix:
		return n.right.walkUnder(prefix, yield)
	}
	return n.left.walkUnder(prefix, yield)
}

func (r *KeepTopic) apply(e *edit) error {
	t, err := e.topic(r.ID)
	if err != nil {
		return err
	}
	name := t.Name
	if t.Deleted() {
		name = t.Deletion.Name
	}
	e.removeTopic(t)
	t.Name = protocol.DeletedName(name, t.ID)
	t.Deletion = &Deletion{Name: name, At: r.At, Until: r.Until, Returning: r.Returning, By: r.By}
	e.addTopic(t)
	return nil
}

func (r *UndeleteTopic) apply(e *edit) error {
	t, err := e.topic(r.ID)
	switch {
	case err != nil:
		return err
	case !t.Deleted():
		return fmt.Errorf("%s is not deleted", t.Name)
	case e.Topic(t.Deletion.Name) != nil || e.Collision(t.Deletion.Name) != "":
		return fmt.Errorf("the name %q is taken", t.Deletion.Name)
	}
	e.removeTopic(t)
	t.Name, t.Deletion = t.Deletion.Name, nil
	e.addTopic(t)
	return nil
}

func (r *KeepTopic) toProto() *pb.Record {
	m := &pb.KeepTopic{Id: r.ID[:], At: r.At, Until: r.Until, Returning: r.Returning, By: []byte(r.By)}
	return &pb.Record{Kind: &pb.Record_KeepTopic{KeepTopic: m}}
}

func (r *UndeleteTopic) toProto() *pb.Record {
	return &pb.Record{Kind: &pb.Record_UndeleteTopic{UndeleteTopic: &pb.UndeleteTopic{Id: r.ID[:]}}}
}
