package state

import (
	"fmt"
	"slices"

	"github.com/ottla-dev/ottla/controller/internal/balance"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/protocol"
)

// maxListedMoves bounds the moves that a report lists in each state.
const maxListedMoves = 1000

// A reporter gathers the answer to one request.
type reporter struct {
	protocol.BalanceReport
	req    protocol.BalanceRequest
	shares map[int32]*protocol.BrokerShare
}

func (d *draft) report(req protocol.BalanceRequest, c balance.Conditions) protocol.BalanceReport {
	r := reporter{req: req, shares: map[int32]*protocol.BrokerShare{}}
	r.Automatic, r.Moves = d.settings().Balancing.Automatic, []protocol.Move{}
	c.Optional = false
	if req.Topic == "" && len(req.Brokers) == 0 {
		c, r.Paused = d.asked(c)
	}
	r.Brokers = make([]protocol.BrokerShare, len(d.Image.Brokers()))
	for i, b := range d.Image.Brokers() {
		r.Brokers[i] = protocol.BrokerShare{ID: b.ID, Up: b.Active(), Draining: b.Draining}
		r.shares[b.ID] = &r.Brokers[i]
	}
	for t := range d.Image.StoredTopics() {
		for i, p := range t.Partitions() {
			if !t.Deleted() {
				r.hold(p)
			}
			if p.Reassigning() {
				r.list(protocol.MoveRunning, p.Replicas, balance.Move{
					Topic: t, Partition: i, From: without(p.Replicas, p.Adding...), To: p.Target(),
					Reason: p.Move, Obstacle: stalled(d.Image, p),
				})
			}
		}
	}
	for m := range balance.Plan(d.Image, c) {
		r.list(protocol.MoveWaiting, m.From, m)
		if m.To != nil && !m.Topic.Deleted() {
			r.plan(m.From, -1)
			r.plan(m.To, +1)
		}
	}
	return r.BalanceReport
}

func (r *reporter) hold(p *metadata.Partition) {
	for i, id := range p.Replicas {
		share := r.shares[id]
		if share == nil {
			continue
		}
		share.Replicas++
		if i == 0 {
			share.Leaders++
		}
		if p.Pinned {
			share.Pinned++
		}
	}
	r.plan(p.Target(), +1)
}

func (r *reporter) plan(replicas []int32, sign int) {
	for i, id := range replicas {
		if share := r.shares[id]; share != nil {
			share.PlannedReplicas += sign
			if i == 0 {
				share.PlannedLeaders += sign
			}
		}
	}
}

// list counts a move of a partition that is on the brokers, if the request concerns it.
func (r *reporter) list(state protocol.MoveState, brokers []int32, m balance.Move) {
	elsewhere := len(r.req.Brokers) > 0 && len(without(brokers, r.req.Brokers...)) == len(brokers)
	if elsewhere || r.req.Topic != "" && r.req.Topic != m.Topic.Name {
		return
	}
	count := &r.Running
	if m.Obstacle != "" {
		state, count = protocol.MoveBlocked, &r.Blocked
	} else if state == protocol.MoveWaiting {
		count = &r.Waiting
	}
	*count++
	if *count <= maxListedMoves {
		r.Moves = append(r.Moves, protocol.Move{
			Topic: m.Topic.Name, Partition: m.Partition, From: m.From, To: m.To,
			Reason: m.Reason.String(), State: state, Obstacle: m.Obstacle,
		})
	}
}

// stalled says why a move in progress cannot end as things are, or returns "".
func stalled(image *metadata.Image, p *metadata.Partition) string {
	if p.Leader == metadata.NoLeader {
		return "it has no leader to copy from"
	}
	behind := without(p.Target(), p.ISR...)
	away := slices.DeleteFunc(slices.Clone(behind), func(id int32) bool { return canLead(image, p, id) })
	for _, id := range away {
		if slices.Contains(p.Adding, id) || len(away) == len(behind) {
			return fmt.Sprintf("it waits for its replica on broker %d, which is down", id)
		}
	}
	return ""
}
