package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/quota"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// mutate has the controller serve a request, within the client's quota of partition changes
// (KIP-599). A topic that finds the quota in debt is refused, in the versions that know the error.
// In older ones it goes through, and the client pauses for longer.
func (c *call) mutate(ctx context.Context, req kmsg.Request) kmsg.Response {
	if c.meters.Bucket(quota.Mutations) == nil {
		return c.admin(ctx, req)
	}
	m := mutation{call: c, image: c.image(), owed: make(map[string]int)}
	defer m.settle()
	switch req := req.(type) {
	case *kmsg.CreateTopicsRequest:
		return m.createTopics(ctx, req)
	case *kmsg.CreatePartitionsRequest:
		return m.createPartitions(ctx, req)
	case *kmsg.DeleteTopicsRequest:
		return m.deleteTopics(ctx, req)
	}
	return c.admin(ctx, req)
}

// A mutation is a request that changes partitions. Each topic pays before it is forwarded, and is
// paid back if it fails.
type mutation struct {
	*call
	image  *metadata.Image
	strict bool
	owed   map[string]int // by topic
	paid   float64        // less than that where the debt reached its bound
}

const overQuota = "The throttling quota has been exceeded."

// pay reports whether the topic may go ahead. Kafka's own topics are free.
func (m *mutation) pay(topic string, partitions int) bool {
	bucket, now := m.meters.Bucket(quota.Mutations), time.Now()
	switch {
	case partitions <= 0 || config.IsInternalTopic(topic):
		return true
	case m.strict && bucket.Debt(now) > 0:
		m.charged = quota.Mutations
		return false
	case !m.strict:
		m.charged = quota.Mutations
	}
	partitions = min(partitions, m.Config.MaxPartitions) // a larger number is refused anyway
	m.owed[topic] += partitions
	m.paid += bucket.Take(float64(partitions), now)
	return true
}

func (m *mutation) answered(topic string, code int16) {
	if code != 0 && code != kerr.RequestTimedOut.Code {
		delete(m.owed, topic)
	}
}

// settle leaves the client charged for the topics that did not fail.
func (m *mutation) settle() {
	due := -m.paid
	for _, partitions := range m.owed {
		due += float64(partitions)
	}
	m.meters.Bucket(quota.Mutations).Take(due, time.Now())
}
