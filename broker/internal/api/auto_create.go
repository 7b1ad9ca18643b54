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
	// uncreatedReportInterval keeps the retries of clients from flooding the log.
	uncreatedReportInterval = time.Minute
)

// ensureTopic tries to create an internal topic on its first use.
func (b *BrokerHandler) ensureTopic(c *call, name string) {
	if c.image().Topic(name) == nil {
		b.createTopics(c, []string{name})
	}
}

// createTopics creates topics with the default settings. For each that may still be missing it
// returns the code that a Metadata reply should carry.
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
	resp, _ := c.mutate(ctx, req).(*kmsg.CreateTopicsResponse)
	if resp == nil {
		return codes
	}
	c.auditChanges(req, resp)
	for _, topic := range resp.Topics {
		err := kerr.TypedErrorForCode(topic.ErrorCode)
		if err != nil && !err.Retriable && err.Code != kerr.TopicAlreadyExists.Code {
			codes[topic.Topic] = err.Code
			b.reportUncreated(topic)
		}
	}
	return codes
}

// reportUncreated logs why an internal topic was refused. Clients hear only that no coordinator is
// available, and retry in silence.
func (b *BrokerHandler) reportUncreated(topic kmsg.CreateTopicsResponseTopic) {
	if !config.IsInternalTopic(topic.Topic) || topic.ErrorMessage == nil {
		return
	}
	b.uncreated.Do(func() {
		b.Logger.Warn("clients wait for an internal topic that cannot be created: "+
			"start more brokers, or lower its replication factor setting",
			"topic", topic.Topic, "reason", *topic.ErrorMessage)
	})
}
