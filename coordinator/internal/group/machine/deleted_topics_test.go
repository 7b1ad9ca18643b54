package machine

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group/offsets"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol"
)

type deletedTopic struct {
	name      string
	id        protocol.TopicID
	returning bool
}

func (m metadata) Stored(id protocol.TopicID) (name string, deleted bool) {
	for _, t := range m.d.deleted {
		if t.id == id {
			return t.name, true
		}
	}
	name, _ = m.Name(id)
	return name, false
}

func (m metadata) LastDeleted(name string) (id protocol.TopicID, ok bool) {
	for _, t := range m.d.deleted {
		if t.name == name {
			id, ok = t.id, true
		}
	}
	return id, ok
}

func (m metadata) Returning(name string) (id protocol.TopicID) {
	for _, t := range m.d.deleted {
		if t.name == name && t.returning {
			return t.id
		}
	}
	return id
}

// A churn deletes, creates, undeletes and purges the topic "t" under a group that commits there.
type churn struct {
	*driver
	random *rand.Rand
	client *client
	// retention makes the commits of the version that has no topic id, unless it is zero. The
	// coordinator then has to hear of each deletion.
	retention time.Duration

	next      int64
	committed map[protocol.TopicID]int64
	staged    map[protocol.TopicID]int64 // by the one producer, and not superseded
}

func (c *churn) tell(name string, id protocol.TopicID) {
	if c.retention != 0 || c.random.IntN(2) == 0 {
		c.round(func() { c.state.TopicNamesReleased(map[string]protocol.TopicID{name: id}) })
	}
}

func (c *churn) step() {
	id, exists := c.topics["t"]
	c.next++
	offset := offsets.Offset{Topic: "t", Offset: c.next}
	switch choice := c.random.IntN(10); {
	case choice == 0 && exists:
		c.deleteTopic("t")
		c.deleted = append(c.deleted, deletedTopic{name: "t", id: id})
		c.tell("t", id)
	case choice == 1 && !exists:
		c.createTopic("t")
	case choice == 2 && !exists && len(c.deleted) > 0:
		i := c.random.IntN(len(c.deleted))
		c.deleted[i].returning, id = true, c.deleted[i].id
		c.check(id)
		c.topics["t"], c.deleted = id, slices.Delete(c.deleted, i, i+1)
		c.tell(protocol.DeletedName("t", id), id)
	case choice == 3 && len(c.deleted) > 2:
		id, c.deleted = c.deleted[0].id, c.deleted[1:]
		c.tell(protocol.DeletedName("t", id), id)
	case choice == 4:
		c.failover()
	case choice == 5 && exists && c.retention == 0 && c.accepted(c.stage(c.client, 7, offset)):
		c.staged[id] = c.next
	case choice == 6:
		commit := c.random.IntN(3) > 0
		c.endTransaction(7, commit)
		for id, offset := range c.staged {
			if commit {
				c.committed[id] = offset
			}
		}
		clear(c.staged)
	case choice == 7:
		c.advance(11 * time.Minute)
	case choice > 7 && exists && c.accepted(c.commit(c.client, c.retention, offset)):
		c.committed[id] = c.next
		delete(c.staged, id)
	}
	c.advance(time.Millisecond)
	c.check(c.topics["t"])
}

func (c *churn) accepted(err error) bool {
	if err != nil && !errors.Is(err, kerr.CoordinatorLoadInProgress) {
		c.t.Fatal(err)
	}
	return err == nil
}

// check verifies the offset of one topic, whether a client names the partition or asks for all.
func (c *churn) check(id protocol.TopicID) {
	want, ok := c.committed[id]
	if !ok {
		want = -1
	}
	for _, asked := range [][]kmsg.OffsetFetchRequestGroupTopic{nil, {{Topic: "t", Partitions: []int32{0}}}} {
		got := int64(-1)
		for _, topic := range c.state.Offsets().Fetch("g", asked, allowUnstable) {
			got = topic.Partitions[0].Offset
			if topic.Topic != "t" {
				c.t.Fatalf("a client is told of %q", topic.Topic)
			}
		}
		if got != want {
			c.t.Fatalf("topic %d has offset %d, want %d: %s", id[0], got, want, c.state.Offsets())
		}
	}
	if err := c.state.Offsets().Check(); err != nil {
		c.t.Fatal(err)
	}
}

func TestEachTopicOfANameKeepsItsOwnOffsetsUntilItIsPurged(t *testing.T) {
	for seed := range uint64(200) {
		c := &churn{
			driver: newDriver(t, slog.New(slog.DiscardHandler)), random: rand.New(rand.NewPCG(seed, 0)),
			client:    &client{group: "g", generation: -1},
			retention: time.Duration(seed%2) * 24 * time.Hour,
			committed: map[protocol.TopicID]int64{}, staged: map[protocol.TopicID]int64{},
		}
		for range 200 {
			c.step()
		}
		c.deleted = nil
		c.deleteTopic("t")
		c.failover()
		if c.state.Offsets().Len() != 0 {
			t.Fatalf("with every topic purged, these are left: %s", c.state.Offsets())
		}
	}
}

func TestTheOffsetsOfADeletedTopicDoNotExpire(t *testing.T) {
	d := newDriver(t, slog.New(slog.DiscardHandler))
	id := d.topics["t"]
	if err := d.commit(&client{group: "g", generation: -1}, 0, offsets.Offset{Topic: "t", Offset: 5}); err != nil {
		t.Fatal(err)
	}
	left := d.deleteTopic("t")
	d.deleted = []deletedTopic{{name: "t", id: id}}
	d.round(func() { d.state.TopicNamesReleased(left) })
	d.advance(2 * d.settings.Retention)
	d.topics["t"], d.deleted = id, nil
	if got := d.state.Offsets().Fetch("g", nil, allowUnstable); len(got) != 1 || got[0].Partitions[0].Offset != 5 {
		t.Fatalf("the group has %+v", got)
	}
}

func TestAnOffsetWithItsOwnRetentionKnowsItsTopicAndStillExpires(t *testing.T) {
	d := newDriver(t, slog.New(slog.DiscardHandler))
	d.level = format.Level2
	err := d.commit(&client{group: "g", generation: -1}, time.Hour, offsets.Offset{Topic: "t"}, offsets.Offset{Topic: "u"})
	if err != nil {
		t.Fatal(err)
	}
	d.deleteTopic("t")
	d.createTopic("t")
	d.failover()
	if got := d.state.Offsets().Committed("g"); len(got) != 1 || got["u"] == nil {
		t.Fatalf("after a deletion that no coordinator saw, the group has %v", got)
	}
	d.advance(time.Hour + d.settings.RetentionCheckInterval)
	if got := d.state.Offsets().Committed("g"); len(got) != 0 {
		t.Fatalf("after their retention, the group has %v", got)
	}
}
