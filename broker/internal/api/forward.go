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
	// applyWait bounds the wait for this broker to act on a change that has been committed.
	applyWait = 30 * time.Second
	// autoCreateWait bounds how long a request that needs a topic waits for its creation.
	autoCreateWait = 3 * time.Second
	// uncreatedReportInterval keeps the retries of clients from flooding the log.
	uncreatedReportInterval = time.Minute
)

// forward serves the admin APIs that the active controller decides. It answers once this broker
// shows the change, so that a client which asks next sees it.
func forward(c *call, req kmsg.Request) kmsg.Response {
	return c.mutate(c.ctx, req)
}

// admin returns nil if the node is stopping.
func (c *call) admin(ctx context.Context, req kmsg.Request) kmsg.Response {
	resp, index, err := c.Controller.Admin(ctx, req)
	if err != nil {
		return nil
	}
	if c.isBroker() {
		ctx, cancel := context.WithTimeout(ctx, applyWait)
		defer cancel()
		// The change is committed either way, so the answer stands.
		_ = c.Metadata.AwaitIndex(ctx, index)
	}
	return resp
}

// createTopics creates topics with the default settings. For each that may still be missing it
// returns the code that a Metadata reply should carry.
func (c *call) createTopics(names []string) map[string]int16 {
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Version, req.TimeoutMillis = 7, int32(autoCreateWait.Milliseconds())
	codes := make(map[string]int16)
	for _, name := range slices.Compact(names) {
		req.Topics = append(req.Topics, kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1})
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
			c.reportUncreated(topic)
		}
	}
	return codes
}

// reportUncreated logs why an internal topic was refused. Clients hear only that no coordinator is
// available, and retry in silence.
func (c *call) reportUncreated(topic kmsg.CreateTopicsResponseTopic) {
	now, last := time.Now().UnixNano(), c.uncreatedReported.Load()
	if config.IsInternalTopic(topic.Topic) && topic.ErrorMessage != nil &&
		now-last >= int64(uncreatedReportInterval) && c.uncreatedReported.CompareAndSwap(last, now) {
		c.Logger.Warn("clients wait for an internal topic that cannot be created: "+
			"start more brokers, or lower its replication factor setting",
			"topic", topic.Topic, "reason", *topic.ErrorMessage)
	}
}
