package state

import (
	"fmt"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/controller/internal/balance"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// maxMovesPerDecision bounds how many partitions pause at once for a new leader epoch.
const maxMovesPerDecision = 100

// BrokerHealth says how the brokers have behaved lately, as far as this controller has seen.
type BrokerHealth interface {
	// HealthyFor reports whether a broker has served without trouble for at least d.
	HealthyFor(broker int32, d time.Duration) bool
	// AbsentFor reports whether a broker is fenced, and has sent no heartbeat for at least d.
	AbsentFor(broker int32, d time.Duration) bool
}

// Conditions says which kinds of move the controller may plan on its own initiative.
func (v View) Conditions(health BrokerHealth) balance.Conditions {
	settings := v.draft().settings().Balancing
	c := balance.Conditions{Rebuild: settings.Automatic && settings.RebuildAfter >= 0}
	down, staying := 0, v.nonDrainingBrokers()
	for _, b := range staying {
		if b.Fenced {
			down++
		}
	}
	// Rebuild nothing while most brokers are down. The few that are left are unlikely to have room for
	// all the replicas.
	c.Rebuild = c.Rebuild && 2*down <= len(staying)
	if c.Rebuild {
		for _, b := range v.Image.Brokers() {
			if health.AbsentFor(b.ID, settings.RebuildAfter) {
				c.Gone = append(c.Gone, b.ID)
			}
		}
	}
	// Optional moves wait until every broker has been healthy for a while. Otherwise a rolling restart,
	// or a cluster that is still forming, would set off moves.
	c.Optional = settings.Automatic && !slices.ContainsFunc(staying, func(b *metadata.Broker) bool {
		return !slices.Contains(c.Gone, b.ID) && (!b.Active() || !health.HealthyFor(b.ID, settings.Delay))
	})
	return c
}

// manualConditions returns the conditions for an operator who wants the brokers evened out now, without
// the usual delay. If that cannot be done, paused says why.
func (v View) manualConditions(c balance.Conditions) (_ balance.Conditions, paused string) {
	for _, b := range v.nonDrainingBrokers() {
		if !b.Active() && !slices.Contains(c.Gone, b.ID) {
			paused = fmt.Sprintf("broker %d is down: start it, or drain it", b.ID)
		}
	}
	c.Optional = paused == ""
	return c, paused
}

// nonDrainingBrokers lists the registered brokers that are not being drained, including fenced ones.
func (v View) nonDrainingBrokers() []*metadata.Broker {
	return slices.DeleteFunc(slices.Clone(v.Image.Brokers()), func(b *metadata.Broker) bool { return b.Draining })
}

// Balance starts the next moves of the plan, as far as the limit on copies for each broker allows. busy
// reports whether the plan has any move that is not blocked, even if it has to wait for its turn.
func (v View) Balance(c balance.Conditions) (_ Decision, busy bool) {
	d := v.draft()
	busy = d.balance(c)
	return d.Decision, busy
}

func (d *draft) balance(c balance.Conditions) (busy bool) {
	var records []metadata.Record
	var first metadata.MoveReason
	var copies copyCount
	started := map[*metadata.Partition]bool{}
	for m := range balance.Plan(d.Image, c) {
		if m.Obstacle != "" {
			continue
		}
		if !busy {
			busy = true
			first = m.Reason
			copies = countCopies(d.Image)
		}
		// The plan assumes that all earlier moves have ended as planned, and they may not. So an optional
		// move starts only if it has the same reason as the first move of the plan.
		if m.Reason.Optional() && m.Reason != first || len(records) == maxMovesPerDecision {
			break
		}
		p := m.Topic.Partition(m.Partition)
		if started[p] || !slices.Equal(p.Target(), m.From) || m.Reason.Optional() && p.Reassigning() {
			continue
		}
		receivers := without(m.To, p.Replicas...)
		if copies.hasRoom(m.Reason, receivers, d.settings().Balancing.MaxMoves) {
			copies.add(m.Reason, receivers)
			started[p] = true
			records = d.startMove(records, m)
		} else if m.Reason == metadata.MoveReplicas {
			break // the broker with the fewest replicas is busy, so more planning would gain little
		}
	}
	d.add(records...)
	return busy
}

func (d *draft) startMove(records []metadata.Record, m balance.Move) []metadata.Record {
	r := d.revise(m.Topic, m.Partition)
	r.reassign(m.To, m.Reason)
	if m.Reason == metadata.MoveLeaders && d.Config.AutoLeaderRebalance {
		r.electPreferred()
	}
	return d.appendRevision(records, r, [...]string{
		metadata.MoveRebuild:  "a replica's broker is gone",
		metadata.MoveDrain:    "a replica's broker is being drained",
		metadata.MoveFactor:   "the topic has a new replication factor",
		metadata.MoveRacks:    "the replicas can span more racks",
		metadata.MoveReplicas: "evening out the brokers' replicas",
		metadata.MoveLeaders:  "evening out the brokers' leaders",
	}[m.Reason])
}

// A copyCount counts the replicas that each broker is copying. Rebuilds are counted separately, so that
// they never wait for other moves.
type copyCount map[copyKey]int

type copyKey struct {
	broker  int32
	rebuild bool
}

func countCopies(image *metadata.Image) copyCount {
	copies := copyCount{}
	for t := range image.StoredTopics() {
		for _, p := range t.Partitions() {
			for _, id := range p.Adding {
				if p.Copying(id) && p.Leader != metadata.NoLeader {
					copies[copyKey{id, p.Move == metadata.MoveRebuild}]++
				}
			}
		}
	}
	return copies
}

// hasRoom reports whether each of the brokers is copying fewer than limit replicas.
func (c copyCount) hasRoom(reason metadata.MoveReason, brokers []int32, limit int) bool {
	rebuild := reason == metadata.MoveRebuild
	return !slices.ContainsFunc(brokers, func(id int32) bool { return c[copyKey{id, rebuild}] >= limit })
}

// add counts one more copy for each of the brokers.
func (c copyCount) add(reason metadata.MoveReason, brokers []int32) {
	for _, id := range brokers {
		c[copyKey{id, reason == metadata.MoveRebuild}]++
	}
}
