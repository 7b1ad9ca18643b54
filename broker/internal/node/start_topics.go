package node

import (
	"context"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/internal/wait"
)

const (
	startTopicTimeout = 10 * time.Second
	startTopicRetry   = time.Second
)

// createStartTopics creates the topics of ottla.create.topics before the broker serves, so that no client
// can create one with other settings. A topic that cannot be created yet, as when it needs more brokers, is
// retried in the background until brokerCtx ends.
func (b *broker) createStartTopics(ctx, brokerCtx context.Context) {
	waiting := b.tryTopics(ctx, b.node.Config.StartTopics, slog.LevelInfo)
	if len(waiting) == 0 {
		return
	}
	b.applying.Go(func() {
		for len(waiting) > 0 && wait.Sleep(brokerCtx, startTopicRetry) {
			waiting = b.tryTopics(brokerCtx, waiting, slog.LevelDebug)
		}
	})
}

// tryTopics creates those of the topics that do not exist. It returns the ones to retry, and logs the
// reason for each at the given level.
func (b *broker) tryTopics(ctx context.Context, topics []config.StartTopic, level slog.Level) (waiting []config.StartTopic) {
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Version, req.TimeoutMillis = 7, int32(startTopicTimeout.Milliseconds())
	missing := map[string]config.StartTopic{}
	for _, t := range topics {
		if b.Metadata.Image().Topic(t.Name) != nil {
			continue
		}
		topic := kmsg.CreateTopicsRequestTopic{Topic: t.Name, NumPartitions: t.Partitions, ReplicationFactor: t.Replicas}
		if t.CleanupPolicy != "" {
			topic.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: "cleanup.policy", Value: &t.CleanupPolicy}}
		}
		req.Topics, missing[t.Name] = append(req.Topics, topic), t
	}
	if len(missing) == 0 {
		return nil
	}
	resp, index, err := b.node.controller.Admin(ctx, req)
	if err != nil {
		return nil // the node is stopping
	}
	for _, t := range resp.(*kmsg.CreateTopicsResponse).Topics {
		refusal := kerr.TypedErrorForCode(t.ErrorCode)
		if refusal == nil || refusal == kerr.TopicAlreadyExists {
			continue
		}
		reason := refusal.Message
		if t.ErrorMessage != nil {
			reason = *t.ErrorMessage
		}
		if refusal.Retriable || refusal == kerr.InvalidReplicationFactor {
			waiting = append(waiting, missing[t.Topic])
			b.node.Logger.Log(ctx, level, "a topic of ottla.create.topics has to wait", "topic", t.Topic, "reason", reason)
		} else {
			b.node.Logger.Error("a topic of ottla.create.topics cannot be created", "topic", t.Topic, "reason", reason)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, startTopicTimeout)
	defer cancel()
	// The topics are committed either way.
	_ = b.Metadata.AwaitIndex(ctx, index)
	return waiting
}
