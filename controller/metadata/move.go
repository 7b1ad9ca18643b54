package metadata

import "slices"

// A MoveReason says why a partition's replicas change. It is stored on disk: never renumber one.
type MoveReason int16

// The reasons, of which all but the first are the controller's own, the most urgent first.
const (
	MoveManual   MoveReason = 0 // a client named the replicas
	MoveRebuild  MoveReason = 1 // a replica's broker is gone
	MoveDrain    MoveReason = 2 // a replica's broker is being drained
	MoveFactor   MoveReason = 3 // the replication factor changes
	MoveRacks    MoveReason = 4 // the replicas could span more racks
	MoveReplicas MoveReason = 5 // a broker has more than its share of replicas
	MoveLeaders  MoveReason = 6 // or of preferred leaders; this only reorders, and so takes no time
)

// String returns the name that logs, metrics and the command line use.
func (r MoveReason) String() string {
	names := [...]string{"manual", "rebuild", "drain", "factor", "racks", "replicas", "leaders"}
	if r < 0 || int(r) >= len(names) {
		return "unknown"
	}
	return names[r]
}

// Optional reports whether the move only improves a placement that would do as it is.
func (r MoveReason) Optional() bool { return r >= MoveRacks }

// Target returns the replicas that the partition has once any move is over.
func (p *Partition) Target() []int32 {
	return p.Replicas[:len(p.Replicas)-len(p.Removing)]
}

// Copying reports whether the controller has added this replica, which has yet to catch up.
func (p *Partition) Copying(id int32) bool {
	return p.Move != MoveManual && slices.Contains(p.Adding, id) && !slices.Contains(p.ISR, id)
}
