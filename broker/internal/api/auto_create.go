package api

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/config"
)

const (
	// autoCreateWait bounds how long a request that needs a topic waits for its creation.
	autoCreateWait = 3 * time.Second
	// creationWarningInterval keeps the retries of clients from flooding the log.
	creationWarningInterval = time.Minute
)

// ensureTopic tries to create an internal topic on its first use.
func (b *BrokerHandler) ensureTopic(c *call, name string) {
	if c.image().Topic(name) == nil {
		b.createTopics(c, []string{name})
	}
}

// createTopics creates topics with the default settings. It returns, for each name, the error code that a
// Metadata reply should carry if the topic still does not exist.
func (b *BrokerHandler) createTopics(c *call, names []string) map[string]int16 {
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Version, req.TimeoutMillis = 7, int32(autoCreateWait.Milliseconds())
	codes := make(map[string]int16)
	for _, name := range slices.Compact(names) {
		req.Topics = append(req.Topics, kmsg.CreateTopicsRequestTopic{
			Topic: name, NumPartitions: -1, ReplicationFactor: -1,
		})
		codes[name] = kerr.LeaderNotAvailable.Code
	}
	ctx, cancel := context.WithTimeout(c.ctx, autoCreateWait)
	defer cancel()
	resp, _ := c.forwardWithinQuota(ctx, req).(*kmsg.CreateTopicsResponse)
	if resp == nil {
		return codes
	}
	c.auditChanges(req, resp)
	for _, topic := range resp.Topics {
		err := kerr.TypedErrorForCode(topic.ErrorCode)
		if err != nil && !err.Retriable && err.Code != kerr.TopicAlreadyExists.Code {
			codes[topic.Topic] = err.Code
			b.logCreationFailure(topic)
		}
	}
	return codes
}

// logCreationFailure logs why an internal topic could not be created. Clients are told only that no
// coordinator is available, and they retry silently.
func (b *BrokerHandler) logCreationFailure(topic kmsg.CreateTopicsResponseTopic) {
	if !config.IsInternalTopic(topic.Topic) || topic.ErrorMessage == nil {
		return
	}
	b.creationWarnings.Do(func() {
		b.Logger.Warn("clients wait for an internal topic that cannot be created: "+
			"start more brokers, or lower its replication factor setting",
			"topic", topic.Topic, "reason", *topic.ErrorMessage)
	})
}
