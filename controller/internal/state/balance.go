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

// Vitals say how the brokers have been lately, as far as this controller has seen.
type Vitals interface {
	// Settled reports whether a broker has served without trouble for d.
	Settled(broker int32, d time.Duration) bool
	// Absent reports whether a broker has been fenced, and silent for d.
	Absent(broker int32, d time.Duration) bool
}

// Conditions says which moves the controller may plan unasked.
func (v View) Conditions(vitals Vitals) balance.Conditions {
	settings := v.draft().settings().Balancing
	c := balance.Conditions{Rebuild: settings.Automatic && settings.RebuildAfter >= 0}
	down, staying := 0, v.staying()
	for _, b := range staying {
		if b.Fenced {
			down++
		}
	}
	// With most brokers away, the few that are left are unlikely to have room for it all.
	c.Rebuild = c.Rebuild && 2*down <= len(staying)
	if c.Rebuild {
		for _, b := range v.Image.Brokers() {
			if vitals.Absent(b.ID, settings.RebuildAfter) {
				c.Gone = append(c.Gone, b.ID)
			}
		}
	}
	// This keeps a rolling restart, or a cluster that is still forming, from being evened out.
	c.Optional = settings.Automatic && !slices.ContainsFunc(staying, func(b *metadata.Broker) bool {
		return !slices.Contains(c.Gone, b.ID) && (!b.Active() || !vitals.Settled(b.ID, settings.Delay))
	})
	return c
}

// asked returns the conditions for an operator who wants the brokers evened out now, and why that
// cannot be done, if so.
func (v View) asked(c balance.Conditions) (_ balance.Conditions, paused string) {
	for _, b := range v.staying() {
		if !b.Active() && !slices.Contains(c.Gone, b.ID) {
			paused = fmt.Sprintf("broker %d is down: start it, or drain it", b.ID)
		}
	}
	c.Optional = paused == ""
	return c, paused
}

// staying lists the registered brokers that are not being drained.
func (v View) staying() []*metadata.Broker {
	return slices.DeleteFunc(slices.Clone(v.Image.Brokers()), func(b *metadata.Broker) bool { return b.Draining })
}

// Balance starts the next moves of the plan, as far as their brokers have room, and reports whether
// the plan has any that could be made.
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
			busy, first, copies = true, m.Reason, countCopies(d.Image)
		}
		// An optional move is planned on the outcome of all before it, which may yet differ.
		if m.Reason.Optional() && m.Reason != first || len(records) == maxMovesPerDecision {
			break
		}
		p := m.Topic.Partition(m.Partition)
		if started[p] || !slices.Equal(p.Target(), m.From) || m.Reason.Optional() && p.Reassigning() {
			continue
		}
		if copies.admit(m.Reason, without(m.To, p.Replicas...), d.settings().Balancing.MaxMoves) {
			started[p], records = true, d.start(records, m)
		} else if m.Reason == metadata.MoveReplicas {
			break // the neediest broker is busy, and planning on would cost much for little
		}
	}
	d.add(records...)
	return busy
}

func (d *draft) start(records []metadata.Record, m balance.Move) []metadata.Record {
	r := d.revise(m.Topic, m.Partition)
	r.reassign(m.To, m.Reason)
	if m.Reason == metadata.MoveLeaders && d.Config.AutoLeaderRebalance {
		r.electPreferred()
	}
	return d.conclude(records, r, [...]string{
		metadata.MoveRebuild:  "a replica's broker is gone",
		metadata.MoveDrain:    "a replica's broker is being drained",
		metadata.MoveFactor:   "the topic has a new replication factor",
		metadata.MoveRacks:    "the replicas can span more racks",
		metadata.MoveReplicas: "evening out the brokers' replicas",
		metadata.MoveLeaders:  "evening out the brokers' leaders",
	}[m.Reason])
}

// A copyCount has the replicas that each broker is copying. Rebuilds are counted apart, so that
// they wait for no other move.
type copyCount map[copier]int

type copier struct {
	broker  int32
	rebuild bool
}

func countCopies(image *metadata.Image) copyCount {
	copies := copyCount{}
	for t := range image.StoredTopics() {
		for _, p := range t.Partitions() {
			for _, id := range p.Adding {
				if p.Copying(id) && p.Leader != metadata.NoLeader {
					copies[copier{id, p.Move == metadata.MoveRebuild}]++
				}
			}
		}
	}
	return copies
}

// admit counts one more for each of the brokers, unless one of them is at the limit.
func (c copyCount) admit(reason metadata.MoveReason, brokers []int32, limit int) bool {
	rebuild := reason == metadata.MoveRebuild
	if slices.ContainsFunc(brokers, func(id int32) bool { return c[copier{id, rebuild}] >= limit }) {
		return false
	}
	for _, id := range brokers {
		c[copier{id, rebuild}]++
	}
	return true
}
