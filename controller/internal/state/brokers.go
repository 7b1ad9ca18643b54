package state

import (
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/refusal"
)

// A BrokerProcess identifies one process of a broker. Each start registers a new broker epoch.
type BrokerProcess struct {
	ID          int32
	BrokerEpoch int64
}

// CheckBroker refuses a process that is not its broker's current registration.
func (v View) CheckBroker(m BrokerProcess) error {
	switch b := v.Image.Broker(m.ID); {
	case b == nil:
		return refusal.New(kerr.BrokerIDNotRegistered, "broker %d is not registered", m.ID)
	case b.Epoch != m.BrokerEpoch:
		return refusal.New(kerr.StaleBrokerEpoch, "broker %d is registered with epoch %d, not %d: "+
			"another process has taken its node.id", m.ID, b.Epoch, m.BrokerEpoch)
	}
	return nil
}

// RegisterBroker registers a new process of a broker, which starts fenced and in no ISR. Its broker epoch
// will be the index of the entry. previousEpoch is the broker epoch in which the previous process stopped
// cleanly, or -1. It is Kafka's PreviousBrokerEpoch (KIP-966).
//
// If the previous process did not stop cleanly, or a directory is gone, the broker's replicas may lack
// committed records. They then leave the ELR too.
//
// Repeating a registration changes nothing, so a lost reply is harmless.
func (v View) RegisterBroker(b metadata.Broker, previousEpoch int64) (Decision, error) {
	if err := v.checkNode("broker", b.ID, b.Levels); err != nil {
		return Decision{}, err
	}
	old := v.Image.Broker(b.ID)
	if old != nil && old.Incarnation == b.Incarnation {
		return Decision{}, nil
	}
	// A process locks its directories. So if the new process has one of the old one's directories, the
	// old one is dead, even if it is not fenced yet.
	inherited := func(dir [16]byte) bool { return slices.Contains(old.Directories, dir) }
	if old != nil && !old.Fenced && !slices.ContainsFunc(b.Directories, inherited) {
		return Decision{}, refusal.New(kerr.DuplicateBrokerRegistration, "broker %d is already running "+
			"at %q with another data directory; give each node its own node.id", b.ID, old.InterBroker)
	}
	lostDirectory := old == nil || slices.ContainsFunc(old.Directories, func(dir [16]byte) bool {
		return !slices.Contains(b.Directories, dir)
	})
	clean := !lostDirectory && old.Epoch == previousEpoch
	reason := fmt.Sprintf("broker %d restarted", b.ID)
	if !clean {
		reason += " after an unclean stop"
	}

	d := v.draft()
	b.Epoch = 0 // becomes the index of the entry
	b.Fenced = true
	b.ShuttingDown = false
	b.Draining = old != nil && old.Draining
	d.add(&metadata.PutBroker{Broker: b})
	d.reviseAllPartitions(reason, func(r *revision) {
		if !clean {
			r.markMayLackRecords(b.ID)
		}
		// The log may have been in the directory that is gone. Only the broker can tell, so the replica
		// is listed as offline until the broker calls Reinstate. A replica that was already offline stays
		// so across the restart, because it may hold a partial copy.
		if lostDirectory && slices.Contains(r.LastKnownELR, b.ID) && len(r.ISR) < r.MinISR {
			r.markLogAwaited(b.ID, old)
		}
	})
	return d.Decision, nil
}

// markLogAwaited lists a replica as offline, and records the directories in which its log was. last is
// the broker's previous registration, or nil if there is none.
func (r *revision) markLogAwaited(id int32, last *metadata.Broker) {
	if last != nil && !slices.Contains(r.Offline, id) && r.image.Level() >= format.Level2 {
		r.Awaited = append(slices.Clip(r.Awaited), metadata.LogHome{Broker: id, Directories: last.Directories})
	}
	r.Offline = with(r.Offline, id)
}

// Unfence lets a broker lead and join ISRs. Partitions that have no leader elect it if it is eligible. A
// broker that has begun to shut down stays fenced.
func (v View) Unfence(m BrokerProcess) (Decision, error) {
	if err := v.CheckBroker(m); err != nil {
		return Decision{}, err
	}
	d := v.draft()
	if b := *v.Image.Broker(m.ID); b.Fenced && !b.ShuttingDown {
		b.Fenced = false
		d.add(&metadata.PutBroker{Broker: b})
		d.reviseAllPartitions(fmt.Sprintf("broker %d is available", m.ID), nil)
	}
	return d.Decision, nil
}

// Fence fences brokers, takes them out of every ISR, and elects leaders in their place. It fences all of
// them before any election, so none of them is elected to replace another.
//
// The work on each partition is done by [revision.restoreInvariants].
func (v View) Fence(reason string, ids ...int32) Decision {
	d := v.draft()
	for _, id := range ids {
		if b := d.Image.Broker(id); b != nil && !b.Fenced {
			fenced := *b
			fenced.Fenced = true
			d.add(&metadata.PutBroker{Broker: fenced})
		}
	}
	if len(d.Records) > 0 {
		d.reviseAllPartitions(reason, nil)
	}
	return d.Decision
}

// Suspect is a milder Fence, for a broker that may still be alive. The broker leaves the ISRs, but it
// stays unfenced, and goes on leading each partition that no other replica can lead.
//
// No broker in suspects is elected in its place. Otherwise two suspects would pass a leadership back and
// forth.
func (v View) Suspect(reason string, id int32, suspects ...int32) Decision {
	d := v.draft()
	d.reviseAllPartitions(reason, func(r *revision) {
		if r.Leader == id {
			r.replaceLeader(suspects...)
		} else {
			r.leaveISR(id)
		}
	})
	return d.Decision
}

// withdraw takes a replica out of the ISR. If the replica leads and no other can, it changes nothing and
// reports false.
func (r *revision) withdraw(id int32) bool {
	if r.Leader == id {
		return r.replaceLeader()
	}
	r.leaveISR(id)
	return true
}

// unregisterBroker serves key 64, v0. The broker stays in the replica lists of its partitions.
func (d *draft) unregisterBroker(req *kmsg.UnregisterBrokerRequest) kmsg.Response {
	id := req.BrokerID
	if d.Image.Broker(id) == nil {
		return errorResponse(req, refusal.New(kerr.BrokerIDNotRegistered,
			"Broker ID %d is not currently registered", id))
	}
	d.add(&metadata.RemoveBroker{ID: id})
	d.reviseAllPartitions(fmt.Sprintf("broker %d was unregistered", id), func(r *revision) { r.markMayLackRecords(id) })
	return req.ResponseKind()
}

const producerIDBlock = 1000

// AllocateProducerIDs reserves a block that the broker may use once it is committed.
func (v View) AllocateProducerIDs(m BrokerProcess) (_ Decision, first int64, count int32, _ error) {
	if err := v.CheckBroker(m); err != nil {
		return Decision{}, 0, 0, err
	}
	first = v.Image.NextProducerID()
	if first > math.MaxInt64-producerIDBlock {
		return Decision{}, 0, 0, refusal.New(kerr.UnknownServerError, "the producer ids are used up")
	}
	d := v.draft()
	d.add(&metadata.ReserveProducerIDs{Next: first + producerIDBlock})
	return d.Decision, first, producerIDBlock, nil
}
