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

// A balanceReporter builds the report for one balance request.
type balanceReporter struct {
	protocol.BalanceReport
	req    protocol.BalanceRequest
	shares map[int32]*protocol.BrokerShare
}

func (d *draft) balanceReport(req protocol.BalanceRequest, c balance.Conditions) protocol.BalanceReport {
	r := balanceReporter{req: req, shares: map[int32]*protocol.BrokerShare{}}
	r.Automatic = d.settings().Balancing.Automatic
	r.Moves = []protocol.Move{}
	c.Optional = false
	if req.Topic == "" && len(req.Brokers) == 0 {
		c, r.Paused = d.manualConditions(c)
	}
	r.Brokers = make([]protocol.BrokerShare, len(d.Image.Brokers()))
	for i, b := range d.Image.Brokers() {
		r.Brokers[i] = protocol.BrokerShare{ID: b.ID, Up: b.Active(), Draining: b.Draining}
		r.shares[b.ID] = &r.Brokers[i]
	}
	for t := range d.Image.StoredTopics() {
		for i, p := range t.Partitions() {
			if !t.Deleted() {
				r.countReplicas(p)
			}
			if p.Reassigning() {
				r.addMove(protocol.MoveRunning, p.Replicas, balance.Move{
					Topic: t, Partition: i, From: without(p.Replicas, p.Adding...), To: p.Target(),
					Reason: p.Move, Obstacle: moveObstacle(d.Image, p),
				})
			}
		}
	}
	for m := range balance.Plan(d.Image, c) {
		r.addMove(protocol.MoveWaiting, m.From, m)
		if m.To != nil && !m.Topic.Deleted() {
			r.countPlanned(m.From, -1)
			r.countPlanned(m.To, +1)
		}
	}
	return r.BalanceReport
}

// countReplicas adds p to each broker's current and planned totals.
func (r *balanceReporter) countReplicas(p *metadata.Partition) {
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
	r.countPlanned(p.Target(), +1)
}

// countPlanned adds replicas to the planned totals, or subtracts them if sign is -1.
func (r *balanceReporter) countPlanned(replicas []int32, sign int) {
	for i, id := range replicas {
		if share := r.shares[id]; share != nil {
			share.PlannedReplicas += sign
			if i == 0 {
				share.PlannedLeaders += sign
			}
		}
	}
}

// addMove counts and lists a move, unless the request asks only about other topics or other brokers.
// brokers are those that hold the partition.
func (r *balanceReporter) addMove(state protocol.MoveState, brokers []int32, m balance.Move) {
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

// moveObstacle says why a move in progress cannot finish at the moment, or returns "".
func moveObstacle(image *metadata.Image, p *metadata.Partition) string {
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
