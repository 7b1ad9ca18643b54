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

// A Member is one process of a broker.
type Member struct {
	ID          int32
	BrokerEpoch int64
}

// CheckBroker refuses a process that is not its broker's current registration.
func (v View) CheckBroker(m Member) error {
	switch b := v.Image.Broker(m.ID); {
	case b == nil:
		return refusal.New(kerr.BrokerIDNotRegistered, "broker %d is not registered", m.ID)
	case b.Epoch != m.BrokerEpoch:
		return refusal.New(kerr.StaleBrokerEpoch, "broker %d is registered with epoch %d, not %d: "+
			"another process has taken its node.id", m.ID, b.Epoch, m.BrokerEpoch)
	}
	return nil
}

// A LastStop is what a broker's disks say about the end of its previous process.
type LastStop struct {
	// PreviousEpoch is the broker epoch in which it stopped cleanly, or -1.
	PreviousEpoch int64
	// FoundFlaw says that the start found a torn or damaged write, so records that were synced may be gone.
	FoundFlaw bool `json:",omitempty"`
}

// RegisterBroker admits a new process, fenced and in no ISR. Its epoch is the index of the entry.
//
// Repeating a registration changes nothing, so a lost reply is harmless.
func (v View) RegisterBroker(b metadata.Broker, last LastStop) (Decision, error) {
	if err := v.checkNode("broker", b.ID, b.Levels); err != nil {
		return Decision{}, err
	}
	old := v.Image.Broker(b.ID)
	if old != nil && old.Incarnation == b.Incarnation {
		return Decision{}, nil
	}
	// A process locks its directories, so one that holds any of them proves the old one dead.
	inherited := func(dir [16]byte) bool { return slices.Contains(old.Directories, dir) }
	if old != nil && !old.Fenced && !slices.ContainsFunc(b.Directories, inherited) {
		return Decision{}, refusal.New(kerr.DuplicateBrokerRegistration, "broker %d is already running "+
			"at %q with another data directory; give each node its own node.id", b.ID, old.InterBroker)
	}
	lostDirectory := old == nil || slices.ContainsFunc(old.Directories, func(dir [16]byte) bool {
		return !slices.Contains(b.Directories, dir)
	})
	clean := !lostDirectory && old.Epoch == last.PreviousEpoch
	reason := fmt.Sprintf("broker %d restarted", b.ID)
	if !clean {
		reason += " after an unclean stop"
	}

	d := v.draft()
	b.Epoch, b.Fenced, b.ShuttingDown = 0, true, false
	b.Draining = old != nil && old.Draining
	d.add(&metadata.PutBroker{Broker: b})
	d.sweep(reason, func(r *revision) {
		if !clean {
			r.distrust(b.ID)
		}
		if last.FoundFlaw && slices.Contains(r.LastKnownELR, b.ID) && r.image.Level() >= format.Level2 {
			r.CompareAll = true
		}
		// A trusted replica may have been in the directory that is gone, and one that was offline may
		// hold only part of a copy. Only its broker knows, and asks for Reinstate if the log is whole.
		if lostDirectory && slices.Contains(r.LastKnownELR, b.ID) && len(r.ISR) < r.MinISR {
			r.awaitLog(b.ID, old)
		}
	})
	return d.Decision, nil
}

// awaitLog lists a replica as offline, and keeps where its log was. last is nil if that is unknown.
func (r *revision) awaitLog(id int32, last *metadata.Broker) {
	if last != nil && !slices.Contains(r.Offline, id) && r.image.Level() >= format.Level2 {
		r.Awaited = append(slices.Clip(r.Awaited), metadata.LogHome{Broker: id, Directories: last.Directories})
	}
	r.Offline = with(r.Offline, id)
}

// Unfence lets a broker lead and join ISRs, and elects it where a leader is missing.
// A broker that has begun to shut down stays as it is.
func (v View) Unfence(m Member) (Decision, error) {
	if err := v.CheckBroker(m); err != nil {
		return Decision{}, err
	}
	d := v.draft()
	if b := *v.Image.Broker(m.ID); b.Fenced && !b.ShuttingDown {
		b.Fenced = false
		d.add(&metadata.PutBroker{Broker: b})
		d.sweep(fmt.Sprintf("broker %d is available", m.ID), nil)
	}
	return d.Decision, nil
}

// Fence takes brokers out of every ISR and elects leaders in their place. All are fenced
// before any election, so they cannot hand a leadership to each other.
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
		d.sweep(reason, nil)
	}
	return d.Decision
}

// Suspect is for a broker that may yet be alive. It leaves the ISRs, but stays unfenced
// and keeps each leadership that nobody else could take. Other suspects take none, or two
// would hand one back and forth.
func (v View) Suspect(reason string, id int32, suspects ...int32) Decision {
	d := v.draft()
	d.sweep(reason, func(r *revision) {
		if r.Leader == id {
			r.handOver(suspects...)
		} else {
			r.leaveISR(id)
		}
	})
	return d.Decision
}

// withdraw takes a replica out of the ISR, unless it is a leader with no successor.
func (r *revision) withdraw(id int32) bool {
	if r.Leader == id {
		return r.handOver()
	}
	r.leaveISR(id)
	return true
}

// unregisterBroker serves key 64, v0. The broker stays in its replica lists.
func (d *draft) unregisterBroker(req *kmsg.UnregisterBrokerRequest) kmsg.Response {
	id := req.BrokerID
	if d.Image.Broker(id) == nil {
		return fail(req, refusal.New(kerr.BrokerIDNotRegistered,
			"Broker ID %d is not currently registered", id))
	}
	d.add(&metadata.RemoveBroker{ID: id})
	d.sweep(fmt.Sprintf("broker %d was unregistered", id), func(r *revision) { r.distrust(id) })
	return req.ResponseKind()
}

const producerIDBlock = 1000

// AllocateProducerIDs reserves a block that the broker may use once it is committed.
func (v View) AllocateProducerIDs(m Member) (_ Decision, first int64, count int32, _ error) {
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
