package controller

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/internal/liveness"
	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/internal/wait"
)

// heartbeatTimeout is how long a heartbeat may go unanswered, on top of the interval for which it is
// parked.
const heartbeatTimeout = time.Second

// pendingAnswers holds what the controller has asked of this broker and has not received yet.
// sendHeartbeats and probeForController fill it, and sendUpdates empties it.
type pendingAnswers struct {
	queries []logEndQuery
	index   uint64              // the broker must apply this image before it answers the queries
	probed  map[int32]peerProbe // finished probes, by suspect; the map is replaced, never modified
}

// sendHeartbeat sends one heartbeat. It reports false once the node has stopped.
func (c *Client) sendHeartbeat(h heartbeatCall) (heartbeatReply, bool) {
	n := c.node
	h.From, _ = c.self.get()
	h.Interval = min(n.cfg.BrokerHeartbeatInterval, maxHeartbeatInterval)
	h.local = true // arrives only if this node is the active controller
	reply, err := forward(n.ctx, n, h.Interval+heartbeatTimeout, h)
	switch {
	case err == nil:
		c.noteContact()
	case errors.Is(err, kerr.StaleBrokerEpoch), errors.Is(err, kerr.BrokerIDNotRegistered):
		n.fail(fmt.Errorf("this broker's registration has ended, because it was unregistered or "+
			"another process has taken node.id %d: %w", n.cfg.NodeID, err))
	case n.ctx.Err() == nil:
		n.log.Warn("the controller refused a heartbeat", "err", err)
		wait.Sleep(n.ctx, heartbeatTimeout)
	}
	return reply, n.ctx.Err() == nil
}

// sendHeartbeats always keeps one heartbeat parked at the controller, and starts the tasks in each reply.
func (c *Client) sendHeartbeats() {
	for taskVersion := uint64(0); ; {
		applied, _ := c.applied.get()
		reply, ok := c.sendHeartbeat(heartbeatCall{Applied: applied, Park: true, News: taskVersion})
		if !ok {
			return
		}
		taskVersion = reply.News
		c.fenced.Store(reply.Fenced)
		for _, p := range reply.Probes {
			c.probeForController(p)
		}
		if reply.HandOver != nil {
			select {
			case c.handovers <- reply.HandOver:
			default: // the queue is full, and the controller will ask again
			}
		}
		if len(reply.Questions) > 0 {
			c.pending.update(func(pending *pendingAnswers) {
				pending.queries, pending.index = reply.Questions, reply.Index
			})
		}
	}
}

// probeForController probes a suspected broker on the controller's behalf, unless a probe of that broker
// is already under way.
func (c *Client) probeForController(p liveness.Probe) {
	c.mu.Lock()
	busy := c.probing[p.Broker]
	c.probing[p.Broker] = true
	c.mu.Unlock()
	if busy {
		return
	}
	c.node.spawn(func() {
		result := c.node.pool.Probe(c.node.ctx, p.Address, liveness.ProbeTimeout)
		c.pending.update(func(pending *pendingAnswers) {
			all := map[int32]peerProbe{}
			maps.Copy(all, pending.probed)
			all[p.Broker] = peerProbe{p, result}
			pending.probed = all
		})
		c.mu.Lock()
		delete(c.probing, p.Broker)
		c.mu.Unlock()
	})
}

// sendUpdates sends an extra heartbeat, which does not park, as soon as the broker has applied a newer
// image, has finished a probe, or can answer log end queries.
func (c *Client) sendUpdates(logEnd LogEndFunc) {
	var reported uint64
	for {
		applied, advanced := c.applied.get()
		pending, asked := c.pending.get()
		answerable := len(pending.queries) > 0 && applied >= pending.index
		if applied == reported && !answerable && len(pending.probed) == 0 {
			select {
			case <-advanced:
			case <-asked:
			case <-c.node.ctx.Done():
				return
			}
			continue
		}
		h := heartbeatCall{Applied: applied}
		var queries []logEndQuery
		c.pending.update(func(pending *pendingAnswers) {
			h.Probed = slices.Collect(maps.Values(pending.probed))
			pending.probed = nil
			if applied >= pending.index {
				queries, pending.queries = pending.queries, nil
			}
		})
		for _, q := range queries {
			h.LogEnds = append(h.LogEnds, state.LogEnd{
				TopicID: q.TopicID, Partition: q.Partition, LeaderEpoch: q.LeaderEpoch,
				LogSummary: logEnd(q.TopicID, q.Partition),
			})
		}
		if _, ok := c.sendHeartbeat(h); !ok {
			return
		}
		reported = applied
	}
}
