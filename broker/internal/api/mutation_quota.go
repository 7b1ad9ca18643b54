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

// forwardWithinQuota is sendToController under the client's controller mutation quota (KIP-599). While
// the quota is exceeded, further topics get THROTTLING_QUOTA_EXCEEDED. Request versions that predate that
// error are served all the same, and the client is throttled afterwards.
func (c *call) forwardWithinQuota(ctx context.Context, req kmsg.Request) kmsg.Response {
	if c.meters.Bucket(quota.Mutations) == nil {
		return c.sendToController(ctx, req)
	}
	m := mutation{call: c, image: c.image(), partitions: make(map[string]int)}
	defer m.correctCharge()
	switch req := req.(type) {
	case *kmsg.CreateTopicsRequest:
		return m.createTopics(ctx, req)
	case *kmsg.CreatePartitionsRequest:
		return m.createPartitions(ctx, req)
	case *kmsg.DeleteTopicsRequest:
		return m.deleteTopics(ctx, req)
	}
	return c.sendToController(ctx, req)
}

// A mutation is a request that creates or deletes partitions. Each topic is charged to the quota before
// the request is forwarded, and the charge is refunded if the topic fails.
type mutation struct {
	*call
	image      *metadata.Image
	strict     bool           // the request's version has THROTTLING_QUOTA_EXCEEDED
	partitions map[string]int // to be charged, by topic; topics that fail are removed
	taken      float64        // from the bucket so far; less than was asked if the bucket's debt reached its limit
}

const overQuota = "The throttling quota has been exceeded."

// chargeTopic charges a topic's partitions to the quota, and reports whether the topic may be forwarded.
// Internal topics are not charged.
func (m *mutation) chargeTopic(topic string, partitions int) bool {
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
	m.partitions[topic] += partitions
	m.taken += bucket.Take(float64(partitions), now)
	return true
}

// noteResult drops a failed topic, so that correctCharge refunds it. A topic that timed out stays
// charged, since it may yet succeed.
func (m *mutation) noteResult(topic string, code int16) {
	if code != 0 && code != kerr.RequestTimedOut.Code {
		delete(m.partitions, topic)
	}
}

// correctCharge adjusts the bucket so that the client is charged only for the topics that did not fail.
func (m *mutation) correctCharge() {
	correction := -m.taken
	for _, partitions := range m.partitions {
		correction += float64(partitions)
	}
	m.meters.Bucket(quota.Mutations).Take(correction, time.Now())
}
