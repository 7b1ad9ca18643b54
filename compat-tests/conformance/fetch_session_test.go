package conformance

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A session is a consumer's side of an incremental fetch session (KIP-227).
type session struct {
	c         *client
	topic     topic
	id, epoch int32
}

func (c *client) openSession(t topic, offsets ...partitionOffset) *session {
	c.Helper()
	s := &session{c: c, topic: t}
	response := c.fetch(s.request(offsets...))
	c.ok("open a session", response.ErrorCode)
	s.id = response.SessionID
	if s.id == 0 {
		c.Fatal("the broker opened no session")
	}
	equal(c, "partitions of the full reply", len(partitionsOf(response)), len(offsets))
	return s
}

// request returns the session's next request, which names only the partitions whose offsets moved.
func (s *session) request(moved ...partitionOffset) *kmsg.FetchRequest {
	request := fetchRequest(s.topic, moved...)
	request.SessionID, request.SessionEpoch = s.id, s.epoch
	s.epoch++
	return request
}

// expect checks which partitions a reply lists, and the values in each.
func (s *session) expect(what string, request *kmsg.FetchRequest, want map[int32][]string) {
	s.c.Helper()
	response := s.c.fetch(request)
	s.c.ok(what, response.ErrorCode)
	equal(s.c, what+": session", response.SessionID, s.id)
	got := map[int32][]string{}
	for _, p := range partitionsOf(response) {
		got[p.Partition] = s.c.values(p)
	}
	equal(s.c, what, got, want)
}

func TestSessionRepliesListOnlyWhatChanged(t *testing.T) {
	all(kmsg.Fetch).since(7).each(t, func(c *client) {
		topic, nothing := c.newTopic(3), map[int32][]string{}
		s := c.openSession(topic, partitionOffset{0, 0}, partitionOffset{1, 0})
		s.expect("idle", s.request(), nothing)

		c.store(topic, 1, valued("a"))
		s.expect("new data", s.request(), map[int32][]string{1: {"a"}})
		s.expect("offset not moved", s.request(), map[int32][]string{1: {"a"}})
		s.expect("offset moved", s.request(partitionOffset{1, 1}), nothing)
		s.expect("partition added", s.request(partitionOffset{2, 0}), map[int32][]string{2: nil})

		c.ok("delete records", c.deleteRecords(topic.name, 1, 1).ErrorCode)
		s.expect("log start moved", s.request(), map[int32][]string{1: nil})

		c.store(topic, 0, valued("b"))
		forget := s.request()
		forget.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{
			{Topic: topic.name, TopicID: topic.id, Partitions: []int32{0}},
		}
		s.expect("partition forgotten", forget, nothing)
		s.expect("still forgotten", s.request(), nothing)
	})
}

func TestSessionWakesForAPartitionThatTheRequestDoesNotName(t *testing.T) {
	all(kmsg.Fetch).since(7).each(t, func(c *client) {
		topic, consumer := c.newTopic(2), c.another()
		s := consumer.openSession(topic, partitionOffset{0, 0}, partitionOffset{1, 0})
		consumer.send(waiting(s.request(), 1))
		consumer.expectParked()
		c.store(topic, 1, valued("a"))
		equal(c, "values", c.values(only(c, partitionsOf(consumer.receiveFetch()))), []string{"a"})
	})
}

func TestSessionTakesTurnsWhenTheLimitIsTight(t *testing.T) {
	all(kmsg.Fetch).since(7).each(t, func(c *client) {
		topic := c.newTopic(3)
		s := c.openSession(topic, partitionOffset{0, 0}, partitionOffset{1, 0}, partitionOffset{2, 0})
		for partition := range int32(3) {
			c.store(topic, partition, valued("a"))
			c.store(topic, partition, valued("b"))
		}
		var served []int32
		var moved []partitionOffset
		for range 3 {
			request := s.request(moved...)
			request.MaxBytes = 1
			p := find(c, partitionsOf(c.fetch(request)), func(p fetched) bool { return len(p.RecordBatches) > 0 })
			served, moved = append(served, p.Partition), []partitionOffset{{p.Partition, 1}}
		}
		sameItems(c, "partitions served", served, []int32{0, 1, 2})
	})
}

func TestSessionRepeatsAPartitionsError(t *testing.T) {
	all(kmsg.Fetch).since(7).each(t, func(c *client) {
		s := c.openSession(c.newTopic(2), partitionOffset{0, 0}, partitionOffset{1, 5})
		for range 2 {
			c.code("fetch", only(c, partitionsOf(c.fetch(s.request()))).ErrorCode, kerr.OffsetOutOfRange)
		}
		s.expect("after a reset", s.request(partitionOffset{1, 0}), map[int32][]string{1: nil})
	})
}

func TestSessionChecksItsIDAndEpoch(t *testing.T) {
	all(kmsg.Fetch).since(7).each(t, func(c *client) {
		topic := c.newTopic(1)
		refused := func(what string, id, epoch int32, want *kerr.Error) {
			response := c.fetch(waiting((&session{c, topic, id, epoch}).request(partitionOffset{0, 0}), 1))
			c.code(what, response.ErrorCode, want)
			equal(c, what+": session", response.SessionID, 0)
			equal(c, what+": topics", len(response.Topics), 0)
		}
		s := c.openSession(topic, partitionOffset{0, 0})
		refused("epoch ahead", s.id, 2, kerr.InvalidFetchSessionEpoch)
		s.expect("right epoch", s.request(), map[int32][]string{})
		refused("epoch repeated", s.id, 1, kerr.InvalidFetchSessionEpoch)
		refused("no id", 0, 1, kerr.FetchSessionIDNotFound)

		s.epoch = -1
		closing := c.fetch(s.request(partitionOffset{0, 0}))
		equal(c, "session after closing", closing.SessionID, 0)
		equal(c, "partitions of the closing reply", len(partitionsOf(closing)), 1)
		refused("closed", s.id, 2, kerr.FetchSessionIDNotFound)
	})
}

func TestSessionOutlivesItsConnection(t *testing.T) {
	latest(kmsg.Fetch).each(t, func(c *client) {
		topic := c.newTopic(1)
		s := c.another().openSession(topic, partitionOffset{0, 0})
		s.c.link.close()
		s.c = c
		c.store(topic, 0, valued("a"))
		s.expect("new connection", s.request(), map[int32][]string{0: {"a"}})
	})
}

func TestSessionCannotMixTopicNamesAndIDs(t *testing.T) {
	all(kmsg.Fetch).since(7).until(12).each(t, func(c *client) {
		s := c.openSession(c.newTopic(1), partitionOffset{0, 0})
		c.code("by id", c.unpinned().fetch(s.request()).ErrorCode, kerr.FetchSessionTopicIDError)
	})
}

func TestSessionNeverServesARecreatedTopicUnderTheOldID(t *testing.T) {
	all(kmsg.Fetch).since(13).each(t, func(c *client) {
		old := c.newTopic(1)
		s := c.openSession(old, partitionOffset{0, 0})
		c.deleteTopic(old)
		c.store(c.createTopic(topicSpec(old.name, 1)), 0, valued("new"))
		got := only(c, partitionsOf(c.fetch(s.request())))
		c.code("in the session", got.ErrorCode, differs(kerr.InconsistentTopicID, kerr.UnknownTopicID))
		equal(c, "bytes", len(got.RecordBatches), 0)
		c.code("outside it", c.fetchAt(old, 0, 0).ErrorCode, kerr.UnknownTopicID)
	})
}
