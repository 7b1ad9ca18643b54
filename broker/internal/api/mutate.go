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

func (m *mutation) createTopics(ctx context.Context, req *kmsg.CreateTopicsRequest) kmsg.Response {
	m.strict = req.Version >= 6
	refused := sift(&req.Topics, func(t kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsResponseTopic {
		partitions := max(int(t.NumPartitions), len(t.ReplicaAssignment))
		if partitions == 0 {
			partitions = int(m.Config.NumPartitions)
		}
		if req.ValidateOnly || m.image.Topic(t.Topic) != nil || m.pay(t.Topic, partitions) {
			return nil
		}
		answer := kmsg.NewCreateTopicsResponseTopic()
		answer.Topic, answer.ErrorCode, answer.ErrorMessage = t.Topic, kerr.ThrottlingQuotaExceeded.Code, new(overQuota)
		return &answer
	})
	resp, ok := m.admin(ctx, req).(*kmsg.CreateTopicsResponse)
	if !ok {
		return nil
	}
	for _, t := range resp.Topics {
		m.answered(t.Topic, t.ErrorCode)
	}
	resp.Topics = append(resp.Topics, refused...)
	return resp
}

func (m *mutation) createPartitions(ctx context.Context, req *kmsg.CreatePartitionsRequest) kmsg.Response {
	m.strict = req.Version >= 3
	refused := sift(&req.Topics, func(t kmsg.CreatePartitionsRequestTopic) *kmsg.CreatePartitionsResponseTopic {
		topic := m.image.Topic(t.Topic)
		if req.ValidateOnly || topic == nil || m.pay(t.Topic, int(t.Count)-int(topic.PartitionCount())) {
			return nil
		}
		return &kmsg.CreatePartitionsResponseTopic{
			Topic: t.Topic, ErrorCode: kerr.ThrottlingQuotaExceeded.Code, ErrorMessage: new(overQuota),
		}
	})
	resp, ok := m.admin(ctx, req).(*kmsg.CreatePartitionsResponse)
	if !ok {
		return nil
	}
	for _, t := range resp.Topics {
		m.answered(t.Topic, t.ErrorCode)
	}
	resp.Topics = append(resp.Topics, refused...)
	return resp
}

func (m *mutation) deleteTopics(ctx context.Context, req *kmsg.DeleteTopicsRequest) kmsg.Response {
	m.strict = req.Version >= 5
	refuse := func(t kmsg.DeleteTopicsRequestTopic) *kmsg.DeleteTopicsResponseTopic {
		topic := m.image.TopicByID(t.TopicID)
		if t.Topic != nil {
			topic = m.image.Topic(*t.Topic)
		}
		if topic == nil || m.pay(topic.Name, int(topic.PartitionCount())) {
			return nil
		}
		return &kmsg.DeleteTopicsResponseTopic{
			Topic: t.Topic, TopicID: t.TopicID, ErrorCode: kerr.ThrottlingQuotaExceeded.Code, ErrorMessage: new(overQuota),
		}
	}
	refused := append(sift(&req.Topics, refuse), sift(&req.TopicNames, func(name string) *kmsg.DeleteTopicsResponseTopic {
		return refuse(kmsg.DeleteTopicsRequestTopic{Topic: &name})
	})...)
	resp, ok := m.admin(ctx, req).(*kmsg.DeleteTopicsResponse)
	if !ok {
		return nil
	}
	for _, t := range resp.Topics {
		if t.Topic != nil {
			m.answered(*t.Topic, t.ErrorCode)
		}
	}
	resp.Topics = append(resp.Topics, refused...)
	return resp
}
