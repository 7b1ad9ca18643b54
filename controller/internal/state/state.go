// Package state makes the controller's decisions: which brokers are registered, who leads each partition,
// who is in sync, and what an admin request does. It corresponds to the managers inside Kafka's
// QuorumController, such as ReplicationControlManager and ClusterControlManager.
//
// The package is pure: it has no I/O, clock or goroutine, and does not depend on map order. The caller
// decides which brokers are alive, and this package works out what follows from that.
//
// # How to call it
//
//  1. Build a [View] of the newest image.
//  2. Call one of its methods. That returns a [Decision], and often a reply for whoever asked.
//  3. Commit the decision's records as one Raft entry. Only then send the reply and ask for the
//     handovers.
//  4. Build the next View from the image that includes that entry.
//
// # Where to start reading
//
// Every change to an existing partition goes through a revision, in partition.go.
//
//   - A failover starts at [View.Fence] in brokers.go. It goes on to revision.restoreInvariants, and then
//     to revision.elect in election.go.
//   - A damaged replica starts at [View.Resign] in isr.go, and a crashed broker or a lost disk at
//     [View.RegisterBroker]. If that leaves no replica that is certain to have every committed record,
//     read on at [LogComparison], and then revision.mostComplete in log_end.go.
//   - A planned change of leader is a [Handover].
//   - ISR changes start at [View.AlterPartition], and Kafka's admin requests at [View.Admin].
//
// # Invariants
//
// The ELR is the set of eligible leader replicas (KIP-966). [metadata.Partition] describes it, and the
// last known ELR. After every decision, this holds for every partition:
//
//   - There is a leader if and only if the ISR is not empty, and the leader is in the ISR.
//   - No member of the ISR is fenced. None is shutting down, except for a leader that has yet to hand
//     over.
//   - The ISR, the ELR and the last known ELR are disjoint sets of replicas. The last two are empty
//     unless the ISR is smaller than min ISR.
//   - Members of the ISR and the ELR hold every committed record, unless they have lost data and not yet
//     reported it. Only an election that is marked Unclean can break this.
//   - No two broker processes lead in the same leader epoch.
package state

import (
	"fmt"
	"time"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// A View holds all the inputs of a decision: the metadata, and what the active controller knows besides.
type View struct {
	Image  *metadata.Image // must hold the records of every earlier decision
	Config *config.Config  // the static settings of the active controller
	Voters []int32         // node ids
	Seed   [32]byte        // for topic ids: fresh random bytes for each call of Admin
	Now    time.Time       // used only for the expiry of deleted topics
	// Principal is the sender of the request that is passed to Admin, or "". A deleted topic records who
	// deleted it.
	Principal string
	// IgnoresCase says that file names in the active controller's data directories are case-insensitive.
	IgnoresCase bool
	// LogEnds are the brokers' answers to the current log comparisons. Only Admin uses them, for unclean
	// elections.
	LogEnds []LogEnd
}

// A Decision is the outcome of one call, like Kafka's ControllerResult. Its records, if it has any, must
// be committed as one Raft entry.
type Decision struct {
	Records   []metadata.Record
	Changes   []Change   // one for each record that changes an existing partition, for logs and metrics
	Handovers []Handover // to send to the leaders once the records are committed
}

// A Change describes one change to a partition, with the reason for it.
type Change struct {
	Topic         string
	Partition     int32
	Before, After *metadata.Partition
	Reason        string
	Unclean       bool // an election that may have lost acknowledged records
}

// A draft is a decision that is being built. Its Image already includes the records added so far, so each
// step sees the result of the steps before it.
type draft struct {
	View
	Decision

	// These cache parsed settings. They must be cleared when the brokers' dynamic settings change.
	effective *config.Config
	policies  map[[2]string]policy
}

func (v View) draft() *draft { return &draft{View: v, policies: map[[2]string]policy{}} }

// add appends records to the decision, and applies them to the draft's image.
func (d *draft) add(records ...metadata.Record) {
	if len(records) == 0 {
		return
	}
	next, err := d.Image.Apply(d.Image.Index()+1, records)
	if err != nil {
		// This is a bug. If the records were committed, they would stop every node, and again at each
		// restart.
		panic(fmt.Sprintf("the controller made an impossible decision: %v", err))
	}
	d.Image = next
	d.Records = append(d.Records, records...)
}

// settings returns the settings in effect on the active controller, static and dynamic. As in Kafka,
// those supply the defaults for topics.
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
