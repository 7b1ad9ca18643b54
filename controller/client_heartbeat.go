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

// heartbeatPatience is how long after its interval a heartbeat may go unanswered.
const heartbeatPatience = time.Second

// An inbox is what the controller has asked for and not yet been sent.
type inbox struct {
	questions []question
	index     uint64                // on which the broker must act before it answers them
	probed    map[int32]probeResult // by suspect; replaced, never changed
}

// sendHeartbeat reports false if there should be no more.
func (c *Client) sendHeartbeat(h heartbeatCall) (tasks, bool) {
	n := c.node
	h.From, _ = c.self.get()
	h.Interval, h.local = min(n.cfg.BrokerHeartbeatInterval, maxHeartbeatInterval), true
	t, err := forward(n.ctx, n, h.Interval+heartbeatPatience, h)
	switch {
	case err == nil:
		c.noteContact()
	case errors.Is(err, kerr.StaleBrokerEpoch), errors.Is(err, kerr.BrokerIDNotRegistered):
		n.fail(fmt.Errorf("this broker's registration has ended, because it was unregistered or "+
			"another process has taken node.id %d: %w", n.cfg.NodeID, err))
	case n.ctx.Err() == nil:
		n.log.Warn("the controller refused a heartbeat", "err", err)
		wait.Sleep(n.ctx, heartbeatPatience)
	}
	return t, n.ctx.Err() == nil
}

// sendHeartbeats keeps one heartbeat parked at the controller, and takes the tasks of its reply.
func (c *Client) sendHeartbeats() {
	for news := uint64(0); ; {
		applied, _ := c.applied.get()
		t, ok := c.sendHeartbeat(heartbeatCall{Applied: applied, Park: true, News: news})
		if !ok {
			return
		}
		news = t.News
		c.fenced.Store(t.Fenced)
		for _, p := range t.Probes {
			c.witness(p)
		}
		if t.HandOver != nil {
			select {
			case c.handovers <- t.HandOver:
			default: // the controller asks again
			}
		}
		if len(t.Questions) > 0 {
			c.inbox.update(func(in *inbox) { in.questions, in.index = t.Questions, t.Index })
		}
	}
}

// witness probes a suspect for the controller, unless it is doing so already.
func (c *Client) witness(p liveness.Probe) {
	c.mu.Lock()
	busy := c.probing[p.Broker]
	c.probing[p.Broker] = true
	c.mu.Unlock()
	if busy {
		return
	}
	c.node.spawn(func() {
		verdict := c.node.pool.Probe(c.node.ctx, p.Address, liveness.ProbePatience)
		c.inbox.update(func(in *inbox) {
			all := map[int32]probeResult{}
			maps.Copy(all, in.probed)
			all[p.Broker] = probeResult{p, verdict}
			in.probed = all
		})
		c.mu.Lock()
		delete(c.probing, p.Broker)
		c.mu.Unlock()
	})
}

// sendReports tells the controller of progress and results without waiting for the next heartbeat.
func (c *Client) sendReports(logEnd LogEndFunc) {
	var reported uint64
	for {
		applied, advanced := c.applied.get()
		in, delivered := c.inbox.get()
		answerable := len(in.questions) > 0 && applied >= in.index
		if applied == reported && !answerable && len(in.probed) == 0 {
			select {
			case <-advanced:
			case <-delivered:
			case <-c.node.ctx.Done():
				return
			}
			continue
		}
		h := heartbeatCall{Applied: applied}
		var questions []question
		c.inbox.update(func(in *inbox) {
			h.Probed, in.probed = slices.Collect(maps.Values(in.probed)), nil
			if applied >= in.index {
				questions, in.questions = in.questions, nil
			}
		})
		for _, q := range questions {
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
