package metadata

import "slices"

// A MoveReason says why a partition's replicas change. It is stored on disk: never renumber one.
type MoveReason int16

// The reasons. All but the first are for moves that the controller plans, and the most urgent comes
// first.
const (
	MoveManual   MoveReason = 0 // a client named the replicas
	MoveRebuild  MoveReason = 1 // a replica's broker is gone
	MoveDrain    MoveReason = 2 // a replica's broker is being drained
	MoveFactor   MoveReason = 3 // the replication factor changes
	MoveRacks    MoveReason = 4 // the replicas could span more racks
	MoveReplicas MoveReason = 5 // a broker has more than its share of replicas
	MoveLeaders  MoveReason = 6 // or more than its share of preferred leaders; this only reorders the replicas
)

// String returns the name that logs, metrics and the command line use.
func (r MoveReason) String() string {
	names := [...]string{"manual", "rebuild", "drain", "factor", "racks", "replicas", "leaders"}
	if r < 0 || int(r) >= len(names) {
		return "unknown"
	}
	return names[r]
}

// Optional reports whether the move only improves a placement that is already acceptable.
func (r MoveReason) Optional() bool { return r >= MoveRacks }

// Target returns the replicas that the partition has once any move is over.
func (p *Partition) Target() []int32 {
	return p.Replicas[:len(p.Replicas)-len(p.Removing)]
}

// Copying reports whether a move that the controller planned is adding this replica, and the replica is
// not in the ISR yet.
func (p *Partition) Copying(id int32) bool {
	return p.Move != MoveManual && slices.Contains(p.Adding, id) && !slices.Contains(p.ISR, id)
}
