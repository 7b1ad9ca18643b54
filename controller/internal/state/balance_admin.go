package state

import (
	"cmp"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller/internal/balance"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/refusal"
	"github.com/ottla-dev/ottla/protocol"
)

// ServeBalance decides a request of [protocol.BalanceKey]. The function reply builds the answer, which
// describes the state after the decision, even in a dry run. It plans every move and can be slow, so call
// it outside the deciding goroutine.
func (v View) ServeBalance(
	req protocol.BalanceRequest, c balance.Conditions,
) (_ Decision, reply func() protocol.BalanceReply, _ error) {
	d := v.draft()
	if refused := d.serveBalance(req, c); refused != nil {
		return Decision{}, nil, refused
	}
	return d.decided(req.DryRun), func() protocol.BalanceReply {
		return protocol.BalanceReply{Changed: len(d.Records) > 0, Report: d.balanceReport(req, c)}
	}, nil
}

func (d *draft) serveBalance(req protocol.BalanceRequest, c balance.Conditions) *refusal.Error {
	for _, id := range req.Brokers {
		if d.Image.Broker(id) == nil {
			return refusal.New(kerr.BrokerIDNotRegistered, "broker %d is not registered", id)
		}
	}
	t := d.Image.Topic(req.Topic)
	if t == nil && (req.Topic != "" || req.Action == protocol.BalanceSetFactor || req.Action == protocol.BalanceUnpin) {
		return refusal.New(kerr.UnknownTopicOrPartition, "there is no topic %.300q", req.Topic)
	}
	switch req.Action {
	case protocol.BalanceStatus:
	case protocol.BalanceStep:
		d.balanceNow(c)
	case protocol.BalanceDrain:
		d.setDraining(req.Brokers, drainOn)
		return d.checkDrain()
	case protocol.BalanceUndrain:
		d.setDraining(req.Brokers, drainOff)
	case protocol.BalanceSetFactor:
		return d.setFactor(t, req.Factor)
	case protocol.BalanceUnpin:
		d.reviseTopic(t, "a client unpinned the topic", func(r *revision) { r.Pinned = false })
	default:
		return refusal.New(kerr.InvalidRequest, "this release has no balancing action %.100q", req.Action)
	}
	return nil
}

// balanceNow starts the next moves and the preferred elections without the usual delays.
func (d *draft) balanceNow(c balance.Conditions) {
	c, _ = d.manualConditions(c)
	d.balance(c)
	elections := d.RestorePreferred(func(int32) bool { return c.Optional })
	d.add(elections.Records...)
	d.Changes = append(d.Changes, elections.Changes...)
}

// A drainState is a value for [metadata.Broker].Draining.
type drainState bool

const (
	drainOn  drainState = true
	drainOff drainState = false
)

func (d *draft) setDraining(ids []int32, value drainState) {
	for _, id := range ids {
		if b := *d.Image.Broker(id); b.Draining != bool(value) {
			b.Draining = bool(value)
			d.add(&metadata.PutBroker{Broker: b})
		}
	}
}

// checkDrain refuses a drain that could never end.
func (d *draft) checkDrain() *refusal.Error {
	left := len(d.nonDrainingBrokers())
	if left == 0 {
		return refusal.New(kerr.InvalidRequest, "no broker would be left: add one first")
	}
	for t := range d.Image.Topics() {
		for _, p := range t.Partitions() {
			if factor := intendedFactor(p); factor > left {
				return refusal.New(kerr.InvalidReplicationFactor, "topic %s has %d replicas, and only %d broker(s) "+
					"would be left: add a broker, or lower its replication factor", t.Name, factor, left)
			}
		}
	}
	return nil
}

// intendedFactor returns the replication factor that p will have once all planned moves are over.
func intendedFactor(p *metadata.Partition) int { return cmp.Or(p.Factor, len(p.Target())) }

func (d *draft) setFactor(t *metadata.Topic, factor int) *refusal.Error {
	if brokers := len(d.nonDrainingBrokers()); factor < 1 || factor > brokers {
		return refusal.New(kerr.InvalidReplicationFactor, "the replication factor is %d, but must be from 1 to %d, "+
			"the number of brokers that are not being drained", factor, brokers)
	}
	d.reviseTopic(t, fmt.Sprintf("a client set the replication factor to %d", factor),
		func(r *revision) { r.Factor = factor })
	if t.Grows {
		d.add(&metadata.UpdateTopic{ID: t.ID, Settings: t.Settings})
	}
	return nil
}

func (d *draft) reviseTopic(t *metadata.Topic, reason string, change func(*revision)) {
	var records []metadata.Record
	for i := range t.PartitionCount() {
		r := d.revise(t, i)
		change(r)
		records = d.appendRevision(records, r, reason)
	}
	d.add(records...)
}
