package lifecycle

// An Action is work that [Step] asks for.
type Action uint8

const (
	none Action = iota

	// Open finds the log. It ends with [Opened] or [NotFound].
	Open
	// Create makes an empty log. It ends with [Opened] or [NotCreated].
	Create
	// Repair patches the log from the leader. If that is not possible, it sets the log aside, and the next
	// Create makes a partial copy. Without a leader it only patches, from any replica. It ends with [Done]
	// or [Failed], as do Restore, Complete, Resign, Withdraw and Reinstate.
	Repair
	// Restore is for a replica whose partial copy has no leader to copy from. It puts back the log that was
	// set aside, or declares the copy whole if the copy has overtaken that log. It ends with [NotRestored]
	// if it can do neither.
	Restore
	// Complete removes the partial mark, and discards the log that was set aside.
	Complete
	// Resign asks the controller to take the replica out of the ISR and to list it as offline. Resign,
	// Withdraw and Reinstate may be reported as Done only after the [Assigned] event that shows their
	// effect.
	Resign
	// Withdraw asks the controller to take the replica out of the ISR and the leadership. The replica is
	// treated like one on a fenced broker, so it may remain trusted.
	Withdraw
	// Reinstate asks the controller to make a replica that has resigned a candidate again. It is for a
	// partition without a leader.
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

// A Fault is what is wrong with a log. Its value is the [State] to which it leads.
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
	// Assigned brings what the latest metadata says about the replica.
	Assigned Assignment
	// Unassigned says that the partition was deleted, or moved away from this broker.
	Unassigned struct{}
	// Opened ends an Open or a Create that gave a log.
	Opened struct {
		Fault   Fault
		Partial bool
	}
	// NotFound ends an Open that found no log.
	NotFound struct {
		Existed    bool // the broker's own catalog says that it had this log
		HasOldCopy bool // a repair has set the log aside, so the next one will be a partial copy
	}
	// NotCreated ends a Create that failed.
	NotCreated struct{ ForLackOfRoom bool }
	// NotRestored ends a Restore that found the log that was set aside damaged, and the partial copy behind
	// it.
	NotRestored struct{}
	// LogFailed says that the log has gone offline.
	LogFailed struct{ Fault Fault }
	// DirChanged says whether the replica's log directory is stalled now.
	DirChanged struct{ Stalled bool }
	// Done ends an action that has had its effect.
	Done struct{ Action Action }
	// Failed ends an action that returned an error. The action may still have had its effect.
	Failed struct{ Action Action }
	// RetryDue ends a pause.
	RetryDue struct{}
)
