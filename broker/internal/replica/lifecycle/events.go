package lifecycle

// An Action is work that [Step] asks for.
type Action uint8

const (
	none Action = iota

	// Open finds the log. It ends with [Opened] or [NotFound].
	Open
	// Create makes an empty log. It ends with [Opened] or [NotCreated].
	Create
	// Repair patches the log from the leader, or else sets it aside so that the next Create makes a
	// partial copy. Without a leader it only patches, from any replica. It ends with [Done] or
	// [Failed], as do the next five.
	Repair
	// Restore gives a replica whose partial copy has no leader a whole log again, if it can: the one that
	// was set aside, or the copy if that has overtaken it. It ends with [NotRestored] if it cannot.
	Restore
	// Complete removes the partial mark, and discards the log that was set aside.
	Complete
	// Resign takes the replica out of the ISR and lists it as offline. Like the other two calls to
	// the controller, it is done only when the [Assigned] event that shows its effect has been passed.
	Resign
	// Withdraw takes the replica out of the ISR and the leadership, but leaves it trusted as far as
	// a replica on a fenced broker would be.
	Withdraw
	// Reinstate makes a replica that has resigned a candidate again, in a partition without a leader.
	Reinstate

	// Delete removes the log and any that was set aside. Its end is not reported.
	Delete
	// RetrySoon starts a short pause, which ends with [RetryDue].
	RetrySoon
	// RetryLater starts a long one.
	RetryLater
)

func (a Action) String() string {
	return [...]string{
		"none", "Open", "Create", "Repair", "Restore", "Complete", "Resign", "Withdraw", "Reinstate",
		"Delete", "RetrySoon", "RetryLater",
	}[a]
}

// A Fault is what is wrong with a log. Each leads to the state of the same name.
type Fault State

// The faults of a log.
const (
	NoFault        = Fault(Online)
	LogDamaged     = Fault(Damaged)
	LogUnreadable  = Fault(Unreadable)
	LogInterrupted = Fault(Interrupted)
	LogDiskFailed  = Fault(DiskFailed)
	LogUnusable    = Fault(Unusable)
)

// An Event is something that has happened to a replica. The types below are all there are.
type Event interface {
	// apply notes the event in r, and returns the pause or deletion that it calls for, if any.
	apply(r *Replica) Action
}

type (
	// Assigned brings the metadata's latest word on the replica.
	Assigned Assignment
	// Unassigned says that the partition was deleted, or moved away from this broker.
	Unassigned struct{}
	// Opened ends an Open or a Create that gave a log.
	Opened struct {
		Fault   Fault
		Partial bool
	}
	// NotFound ends an Open that gave none.
	NotFound struct {
		Existed  bool // the broker's own records say that it had this log
		SetAside bool // a repair has put it aside, and the next log is its partial copy
	}
	// NotCreated ends a Create that gave none.
	NotCreated struct{ ForLackOfRoom bool }
	// NotRestored ends a Restore that found the log that was set aside damaged, and its copy behind.
	NotRestored struct{}
	// LogFailed says that the log has gone out of use.
	LogFailed struct{ Fault Fault }
	// DirChanged says whether the replica's log directory is stalled now.
	DirChanged struct{ Stalled bool }
	// Done ends an action that has had its effect.
	Done struct{ Action Action }
	// Failed ends an action that may or may not have had it.
	Failed struct{ Action Action }
	// RetryDue ends a pause.
	RetryDue struct{}
)
