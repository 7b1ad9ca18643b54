// Package state makes the controller's decisions: who is registered, who leads each
// partition, who is in sync, and what an admin request does.
//
// It is pure. Each method of [View] reads an image and returns the records of one Raft
// entry, with the answer to give once that entry is committed. There is no I/O, clock,
// goroutine or dependence on map order. The caller knows which brokers are alive; this
// package knows what follows from that.
//
// # Invariants
//
// After every decision, for every partition:
//
//   - There is a leader exactly if the ISR is not empty, and it is a member.
//   - Members of the ISR are active, but for a stopping leader that has yet to hand over.
//   - ISR, ELR and last-known ELR are disjoint sets of replicas, and the last two are
//     empty unless the ISR is smaller than min ISR.
//   - Members of the ISR and the ELR hold every committed record, unless they have lost
//     data and not yet said so. Only an election marked Unclean can break this.
//   - No broker process leads in a leader epoch that another process has led in.
package state

import (
	"fmt"
	"time"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// A View is all that a decision depends on.
type View struct {
	Image  *metadata.Image // must hold the records of every earlier decision
	Config *config.Config  // the static settings of the active controller
	Voters []int32         // node ids
	Seed   [32]byte        // for topic ids: fresh random bytes for each call of Admin
	Now    time.Time       // only deleted topics depend on it
	// Principal is who sent the request for Admin, or "". A deleted topic remembers it.
	Principal string
	// IgnoresCase says that file names in the active controller's data directories do.
	IgnoresCase bool
	// LogEnds are what the brokers have answered to the recoveries. Only unclean elections use them.
	LogEnds []LogEnd
}

// A Decision is one Raft entry, unless it has no records.
type Decision struct {
	Records   []metadata.Record
	Changes   []Change   // of existing partitions, for logs and metrics
	Handovers []Handover // to ask for once the records are committed
}

// A Change explains one new partition epoch.
type Change struct {
	Topic         string
	Partition     int32
	Before, After *metadata.Partition
	Reason        string
	Unclean       bool // an election that may have lost acknowledged records
}

// A draft is a decision in the making. Its Image includes the records so far, so that
// each step is decided on the result of the one before.
type draft struct {
	View
	Decision

	// These are caches, valid until the brokers' settings change.
	effective *config.Config
	policies  map[[2]string]policy
}

func (v View) draft() *draft { return &draft{View: v, policies: map[[2]string]policy{}} }

func (d *draft) add(records ...metadata.Record) {
	if len(records) == 0 {
		return
	}
	next, err := d.Image.Apply(d.Image.Index()+1, records)
	if err != nil {
		// Committed, these records would stop every node, and again at each restart.
		panic(fmt.Sprintf("the controller made an impossible decision: %v", err))
	}
	d.Image = next
	d.Records = append(d.Records, records...)
}

// settings returns those in effect on the active controller, as in Kafka.
func (d *draft) settings() *config.Config {
	if d.effective == nil {
		own := d.Image.BrokerSettings(d.Config.NodeID)
		d.effective = d.Config.WithDynamic(d.Image.ClusterSettings(), own)
	}
	return d.effective
}

// decided returns the decision, or none if the client only asked for validation.
func (d *draft) decided(validateOnly bool) Decision {
	if validateOnly {
		return Decision{}
	}
	return d.Decision
}
