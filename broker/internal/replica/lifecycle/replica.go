package lifecycle

// A State is where a replica stands in its life on this broker.
type State uint8

const (
	// Opening waits for its log to be found or created.
	Opening State = iota
	// NoRoom has no log, because space or descriptors ran out. Creating it is tried again.
	NoRoom
	// Missing has lost its log and creates no new one, because an empty log could be elected in place of
	// the lost records. It waits until another replica leads, or an unclean election chooses it.
	Missing
	// Online has a whole log, and leads or follows as the metadata says.
	Online
	// Rejoining has a whole log, but has resigned. It follows until it is back in the ISR.
	Rejoining
	// Copying has a partial copy in place of a damaged or lost log. It follows until it is back in the ISR.
	Copying
	// Restoring was Copying until the partition lost its leader. It follows nobody, so that its copy does
	// not change while it is compared with the log that was set aside.
	Restoring
	// Damaged has a log with bytes that are known to be wrong. Other replicas' batches repair it.
	Damaged
	// Unreadable has a log in which a read failed. It is repaired like Damaged, but may be whole.
	Unreadable
	// Interrupted has a whole log that ran out of room in the middle of a change. It is repaired
	// without another replica.
	Interrupted
	// DiskFailed has a log that may be whole, on a disk that cannot be trusted until a restart.
	DiskFailed
	// Unusable could not create its log, or has one that contradicts the metadata.
	Unusable
	// Removed no longer belongs to this broker.
	Removed
)

func (s State) String() string {
	return [...]string{
		"Opening", "NoRoom", "Missing", "Online", "Rejoining", "Copying", "Restoring",
		"Damaged", "Unreadable", "Interrupted", "DiskFailed", "Unusable", "Removed",
	}[s]
}

// HasLog reports whether the replica has a log that is in use.
func (s State) HasLog() bool { return s == Online || s == Rejoining || s == Copying }

// Failed reports whether the replica is offline because of its log.
func (s State) Failed() bool { return s >= Damaged && s <= Unusable }

// A Leader says who leads the partition.
type Leader uint8

// The leaders that a replica tells apart.
const (
	Nobody Leader = iota
	Self
	Another
)

// An Assignment is what the metadata says about this broker's replica.
type Assignment struct {
	Leader Leader
	InISR  bool
	// Trusted replicas are those that an election counts on: the ISR, the eligible leader replicas
	// and the last known ones.
	Trusted bool
	// Resigned replicas are listed as offline. The controller does not elect one until it has joined the
	// ISR or been reinstated.
	Resigned bool
	// OthersInISR says that the ISR has a member besides this replica.
	OthersInISR bool
}

// A Replica is the life cycle of one replica. It is a value, and only [Step] makes new ones.
type Replica struct {
	state       State
	assignment  Assignment
	stalled     bool // its log directory does not answer
	partialMark bool // its log carries the partial mark
	absent      bool // Open found no log, so one has to be created

	oldCopy     oldCopy
	resignation resignation
	disk, call  Action // the disk action and the call to the controller that are under way
	pausing     bool   // no disk action begins before RetryDue
}

// An oldCopy is what is known of a log that a repair has set aside.
type oldCopy uint8

const (
	noOldCopy oldCopy = iota
	mayBeWhole
	notRestorable // Restore has failed to use it; it is tried again after the partition has had a leader
)

// A resignation is the progress of the Resign that a failed or missing replica must send before its log is
// repaired or created.
type resignation uint8

const (
	unsent resignation = iota
	sent
	committed
)

// State returns the replica's state.
func (r Replica) State() State { return r.state }

// Stalled reports whether the replica's log directory does not answer.
func (r Replica) Stalled() bool { return r.stalled }

// Serves reports whether the log may be read and written now.
func (r Replica) Serves() bool { return r.state.HasLog() && !r.stalled }

// Leads reports whether the replica is the leader. A stalled leader stays one, though it does not serve.
func (r Replica) Leads() bool { return r.state == Online && r.assignment.Leader == Self }

// Starting reports whether the controller may not know yet if the replica can be elected. That is so while
// the log has yet to be opened, and while a Resign or a Reinstate is under way.
func (r Replica) Starting() bool {
	return r.state == Opening || r.call == Resign || r.call == Reinstate
}

// HasOnlyPartialCopy reports whether the replica has a partial copy, no leader to complete it from, and no
// whole log to go back to. If that lasts, an operator has to act.
func (r Replica) HasOnlyPartialCopy() bool { return r.state == Copying && r.oldCopy == notRestorable }

// LacksTrustedLog reports whether an election counts on the replica although its log is gone.
func (r Replica) LacksTrustedLog() bool { return r.state == Missing && r.assignment.Trusted }

// A Candidacy is a replica's part in an election that compares logs.
type Candidacy uint8

const (
	// Electable has a whole log, whose end may be compared with the others.
	Electable Candidacy = iota
	// Awaited cannot be compared now, but may hold records that no other replica has.
	Awaited
	// Lost has no log that could be elected. The election goes on without it, unless the other replicas
	// may all lack a committed record that this one had.
	Lost
	// Empty has no log. Only an unclean election, which accepts the loss, chooses it.
	Empty
)

func (c Candidacy) String() string { return [...]string{"Electable", "Awaited", "Lost", "Empty"}[c] }

// Candidacy says whether the replica may be elected.
func (r Replica) Candidacy() Candidacy {
	switch r.state {
	case Removed:
		return Lost
	case Damaged:
		// The controller waits for a damaged log's records only once it lists the replica as offline.
		if r.resignationInEffect() {
			return Lost
		}
	case NoRoom, Copying, Unusable:
		if r.oldCopy != mayBeWhole {
			return Lost
		}
	case Online:
		if !r.stalled {
			return Electable
		}
	case Missing:
		if r.resignationInEffect() {
			return Empty
		}
	case Opening, Rejoining, Restoring, Unreadable, Interrupted, DiskFailed:
	}
	return Awaited
}
