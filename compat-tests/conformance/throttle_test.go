package conformance

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// limited logs in as a user who may use every topic, within the given quotas.
func (g *aclNode) limited(c *client, ops ...quotaOp) (*client, user) {
	c.Helper()
	limited, u := g.as(c, allow(mayAll, onTopic, "*"))
	c.unpinned().limit(entity{"user": new(string(u))}, ops...)
	return limited, u
}

// limit sets quotas, and returns once they are in force: Kafka applies a topic that is created
// later after them.
func (c *client) limit(e entity, ops ...quotaOp) {
	c.Helper()
	c.ok("set quotas", c.alterQuotas(e, ops...))
	if target.product.IsKafka() {
		c.newTopic(1)
	}
}

func throttleOf(response kmsg.Response) time.Duration {
	millis, _ := response.(kmsg.ThrottleResponse).Throttle()
	return time.Duration(millis) * time.Millisecond
}

// expectMuted requires the next request to wait, which must be for a minute or so.
func (c *client) expectMuted() {
	c.Helper()
	c.send(metadataRequest())
	c.expectParked()
}

func (g *aclNode) testByteQuotas(t *testing.T) {
	t.Parallel()
	large := valued(strings.Repeat("x", 100_000))
	t.Run("Produce", func(t *testing.T) {
		g.each(t, all(kmsg.Produce), func(c *client) {
			topic := c.newTopic(1)
			user, _ := g.limited(c, setQuota(produceRate, 1000))
			response := call[kmsg.Response](user, produceRequest(topic, 0, c.encode(large)))
			equal(c, "errors", errorsIn(response), []*kerr.Error{})
			c.check(c.version < 1 || throttleOf(response) > time.Minute, "throttled for %v", throttleOf(response))
			user.expectMuted()
			equal(c, "another user", throttleOf(call[kmsg.Response](c, produceRequest(topic, 0, c.encode(large)))), 0)
		})
	})
	t.Run("WithoutAcks", func(t *testing.T) {
		g.each(t, latest(kmsg.Produce), func(c *client) {
			topic := c.newTopic(1)
			user, _ := g.limited(c, setQuota(produceRate, 1000))
			request := produceRequest(topic, 0, c.encode(large))
			request.Acks = 0
			user.send(request)
			user.expectMuted()
		})
	})
	t.Run("Fetch", func(t *testing.T) {
		g.each(t, all(kmsg.Fetch), func(c *client) {
			topic := c.newTopic(1)
			c.store(topic, 0, large)
			user, u := g.limited(c, setQuota(fetchRate, 1000))
			response := user.fetch(fetchRequest(topic, partitionOffset{0, 0}))
			c.check(throttleOf(response) > time.Minute, "throttled for %v", throttleOf(response))
			// Kafka never serves a batch that is larger than 11 seconds of the quota.
			equal(c, "partitions served", len(partitionsOf(response)), differs(0, 1))
			user.expectMuted()
			for _, p := range partitionsOf(c.login(g.users, u).fetch(fetchRequest(topic, partitionOffset{0, 0}))) {
				equal(c, "bytes on a new connection", len(p.RecordBatches), 0)
			}
		})
	})
	t.Run("Precedence", func(t *testing.T) {
		g.each(t, latest(kmsg.Produce), func(c *client) {
			topic := c.newTopic(1)
			_, u := g.limited(c, setQuota(produceRate, 1000))
			throttled := func() bool {
				return throttleOf(call[kmsg.Response](c.login(g.users, u), produceRequest(topic, 0, c.encode(large)))) > 0
			}
			c.limit(entity{"user": new(string(u)), "client-id": nil}, setQuota(produceRate, 1e9))
			equal(c, "under the user's default for ids", throttled(), false)
			c.limit(entity{"user": new(string(u)), "client-id": new(clientID)}, setQuota(produceRate, 1000))
			equal(c, "under the quota of this id", throttled(), true)
		})
	})
}

func (g *aclNode) testRequestQuota(t *testing.T) {
	g.each(t, latest(kmsg.Metadata), func(c *client) {
		user, _ := g.limited(c, setQuota(requestShare, 1e-6))
		var pause time.Duration
		c.eventually("a reply is throttled", func() bool {
			pause = throttleOf(user.metadata(metadataRequest()))
			return pause > 0
		})
		equal(c, "the pause, which is at most one window", pause, time.Second)
	})
}

func (g *aclNode) testMutationQuota(t *testing.T) {
	t.Parallel()
	for key, strictSince := range map[kmsg.Key]int16{kmsg.CreateTopics: 6, kmsg.CreatePartitions: 3, kmsg.DeleteTopics: 5} {
		t.Run(key.Name(), func(t *testing.T) {
			g.each(t, all(key).since(strictSince-1), func(c *client) {
				// One partition takes 100 seconds to earn, and 11 seconds' worth are there to begin with.
				_, u := g.limited(c, setQuota(mutationRate, 0.01))
				mutate := func() kmsg.Response {
					var request kmsg.Request = createTopicsRequest(topicSpec(uniqueName(), 1))
					switch key {
					case kmsg.CreatePartitions:
						request = &kmsg.CreatePartitionsRequest{TimeoutMillis: forever, Topics: []growth{growTo(c.newTopic(1).name, 2)}}
					case kmsg.DeleteTopics:
						name := c.newTopic(1).name
						request = &kmsg.DeleteTopicsRequest{
							TimeoutMillis: forever, TopicNames: []string{name}, Topics: []kmsg.DeleteTopicsRequestTopic{byName(name)},
						}
					}
					return call[kmsg.Response](c.login(g.users, u), request)
				}
				first, second := mutate(), mutate()
				equal(c, "the first", errorsIn(first), []*kerr.Error{})
				equal(c, "the first is throttled", throttleOf(first) > 0, c.version < strictSince)
				equal(c, "the second", errorsIn(second),
					since(c, strictSince, []*kerr.Error{kerr.ThrottlingQuotaExceeded}, []*kerr.Error{}))
				c.check(throttleOf(second) > 10*time.Second, "the second is throttled for %v", throttleOf(second))
			})
		})
	}
}
