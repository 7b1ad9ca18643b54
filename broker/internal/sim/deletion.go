package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol"
)

// drawDeletions adds an operator who deletes topics by mistake, and undeletes or purges some. It has
// a stream of its own, so the other faults of a seed are drawn as without it.
func (d *drawer) drawDeletions() {
	d.random = stream(d.Seed, "deletions")
	if oneIn(d.random, 2) {
		return
	}
	if oneIn(d.random, 2) {
		d.Faults = slices.DeleteFunc(d.Faults, func(f Fault) bool { return f.Kind == fullDisk })
	}
	tps := []topicPartition{{ordersTopic, 0}, {ordersTopic, 0}, {tableTopic, 0}}
	if d.Transactions {
		tps = append(tps, topicPartition{journalTopic, 0}, topicPartition{journalTopic, 0})
	}
	for d.now = d.upTo(stormTime / 2); d.now < stormTime; d.now += d.upTo(time.Second, stormTime/3) {
		if oneIn(d.random, 3) {
			d.drawRecreation()
			d.add(Fault{At: d.span(), Kind: pick(d.random, undeletion, purge)})
		} else if d.count(fullDisk) == 0 { // a broker whose disk is full purges deleted topics
			d.add(Fault{Kind: mistakenDeletion, Partition: pick(d.random, tps...), For: d.span()})
		}
	}
}

// asNamed returns a topic under the name that clients gave it, even if it is deleted.
func asNamed(topic *metadata.Topic) *metadata.Topic {
	if !topic.Deleted() {
		return topic
	}
	named := *topic
	named.Name = topic.Deletion.Name
	return &named
}

// deleteByMistake deletes a topic that the clients depend on, and brings it back a while later.
func (s *storm) deleteByMistake(rf resolvedFault) {
	if s.monitor.image().Level() < format.Level2 {
		return
	}
	operatorAction(func(c *client, rf resolvedFault) {
		topic := rf.partition.topic
		c.administer(&kmsg.DeleteTopicsRequest{
			Version: 6, TimeoutMillis: c.adminTimeout(), Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: topic.ID}},
		})
		sleep(s.ctx, rf.For)
		c.askTopics(protocol.TopicsRequest{Action: protocol.Undelete, Topic: topic.Name, ID: topic.ID.String()})
	})(s, rf)
}

// undeleteOrPurgeChurn undeletes or purges the oldest of the churn topics that re-creations have deleted.
func (c *client) undeleteOrPurgeChurn(rf resolvedFault) {
	deleted := c.monitor.image().DeletedTopicsNamed(churnTopic)
	if len(deleted) == 0 {
		return
	}
	req := protocol.TopicsRequest{Action: protocol.Purge, Topic: churnTopic, ID: deleted[0].ID.String()}
	if rf.Kind == undeletion {
		req.Action, req.Replace = protocol.Undelete, true
	}
	c.askTopics(req)
}

// askTopics sends a request about deleted topics to some broker. Its effect shows in the metadata.
func (c *client) askTopics(req protocol.TopicsRequest) {
	ctx, cancel := context.WithTimeout(c.ctx, 3*time.Second)
	defer cancel()
	conn, err := c.connect(ctx, c.anyBroker())
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	body, _ := json.Marshal(req) // it has only text and flags
	body, err = conn.Call(protocol.TopicsKey, body)
	if errors.Is(err, protocol.ErrNotKafka) || err == nil && !json.Valid(body) {
		c.failf("bad-response: %+v was answered with %q: %v", req, body, err)
	}
	c.logger.Debug("an operator was answered", "reply", string(body), "err", err)
}

// undeleteAll undeletes the topics that were deleted by mistake and are still deleted.
func (w *workload) undeleteAll() {
	c := w.newClient(w.ctx, "undeleting operator")
	defer c.close()
	w.await("undeletion", func() string {
		for topic := range w.monitor.image().DeletedTopics() {
			if name := topic.Deletion.Name; name != churnTopic {
				c.askTopics(protocol.TopicsRequest{Action: protocol.Undelete, Topic: name, ID: topic.ID.String()})
				return name + " is deleted"
			}
		}
		return ""
	})
}

func (m *monitor) countDeletions(before, after *metadata.Image) {
	for topic := range before.DeletedTopics() {
		switch now := after.StoredTopic(topic.ID); {
		case now == nil:
			m.count(topicsPurged)
		case !now.Deleted():
			m.count(topicsUndeleted)
		}
	}
}

// whyNotRemoved names a log that a broker has yet to delete, or whose deletion it has yet to confirm.
func (w *world) whyNotRemoved() string {
	image := w.monitor.image()
	for removal := range image.Removals() {
		return fmt.Sprintf("this is still due: %+v", removal)
	}
	for _, m := range w.machines {
		n := m.serving()
		if n == nil || image.Broker(m.id) == nil {
			continue
		}
		for _, l := range n.Replicas().Logs().Logs() {
			state := image.StoredTopic(l.ID().TopicID).Partition(l.ID().Partition)
			if state == nil || !slices.Contains(state.Replicas, m.id) {
				return fmt.Sprintf("node %d still has %s", m.id, l.ID())
			}
		}
	}
	return ""
}

// errTopicMaybeDeleted marks a response that proves nothing, because its topic may have been deleted when
// the broker answered.
var errTopicMaybeDeleted = errors.New("the topic may have been deleted")

// watchTopic is called before a request to a broker. After the response, present reports whether that
// broker had the topic the whole time. It can tell because a deletion raises the leader epoch.
func (c *client) watchTopic(broker int32, tp topicPartition) (present func() bool) {
	leaderEpoch := func() int32 {
		if n := c.machine(broker).serving(); n != nil {
			if p := n.BrokerImage().Topic(tp.topic).Partition(tp.index); p != nil {
				return p.LeaderEpoch
			}
		}
		return -1
	}
	before := leaderEpoch()
	return func() bool { return c.plan.count(mistakenDeletion) == 0 || before >= 0 && leaderEpoch() == before }
}
