package lifecycle

// Step returns the replica after an event, and the actions to begin.
//
// The actions follow from the new state alone, and not from the event. So one that has failed is
// asked for again for as long as it is needed, and metadata that skips a version misleads nobody.
func Step(r Replica, event Event) (Replica, []Action) {
	if r.state == Removed {
		return r, nil
	}
	var actions []Action
	if action := event.apply(&r); action != none {
		actions = append(actions, action)
	}
	if r.state.HasLog() {
		r.state = r.servingState()
	}
	// After the resignation, a leader is either another replica or the choice of an unclean election.
	if r.state == Missing && r.resignation == committed && r.assignment.Leader != Nobody {
		r.state, r.resignation = Opening, unsent
	}
	r.considerRestoring()
	if action := r.nextCall(); action != none {
		r.call = action
		if action == Resign && !r.state.HasLog() {
			r.resignation = sent
		}
		actions = append(actions, action)
	}
	if action := r.nextDiskAction(); action != none {
		r.disk = action
		actions = append(actions, action)
	}
	return r, actions
}

// servingState is the state of a replica whose log is in use.
func (r Replica) servingState() State {
	// A copy is made only after a resignation, and a replica that has resigned is trusted again
	// only by joining the ISR. So this copy has caught up, even if a crash kept its mark.
	caughtUp := r.assignment.Trusted && !r.assignment.Resigned
	switch {
	case r.state == Copying && !caughtUp:
		return Copying
	case r.assignment.Resigned:
		return Rejoining
	}
	return Online
}

// considerRestoring turns to the log that was set aside while there is no leader to copy from.
func (r *Replica) considerRestoring() {
	leaderless := r.assignment.Leader == Nobody
	if !leaderless && r.oldCopy == notRestorable {
		r.oldCopy = mayBeWhole
	}
	switch {
	case r.disk != none:
	case r.state == Restoring && !leaderless:
		r.state = Opening
	case (r.state == Copying || r.state == NoRoom) && r.oldCopy == mayBeWhole && leaderless && r.assignment.Resigned:
		r.state, r.absent = Restoring, false
	}
}

// given returns what is known once an Open or a Create has said whether there is such a log.
func (o oldCopy) given(exists bool) oldCopy {
	if !exists {
		return noOldCopy
	}
	return max(o, mayBeWhole)
}

// nextCall is what the controller has to be told now.
func (r Replica) nextCall() Action {
	a := r.assignment
	switch {
	case r.call != none, r.state == Removed:
		return none
	case r.state.Failed(), r.state == Missing:
		if !r.givenUp() {
			return Resign
		}
	case (r.state == Copying || r.state == Restoring) && !a.Resigned:
		// A controller of the first release clears resignations when their broker registers. Without
		// a new one, an unclean election could choose this copy.
		return Resign
	case r.stalled || r.state == NoRoom:
		if a.InISR && (a.Leader != Self || a.OthersInISR) {
			return Withdraw
		}
	case r.state == Rejoining && a.Leader == Nobody:
		return Reinstate
	}
	return none
}

// givenUp reports whether it is certain that nobody counts on a failed or missing log.
func (r Replica) givenUp() bool { return r.resignation == committed && r.assignment.Resigned }

// nextDiskAction is what has to be done to the log now.
func (r Replica) nextDiskAction() Action {
	switch {
	case r.disk != none, r.pausing:
		return none
	case r.state == Opening && !r.absent:
		return Open
	case r.state == Opening, r.state == NoRoom:
		return Create
	case r.stalled:
		return none
	case r.state == Damaged, r.state == Unreadable:
		if r.givenUp() && r.assignment.Leader != Self {
			return Repair
		}
	case r.state == Restoring:
		return Restore
	case r.state == Interrupted:
		if r.givenUp() {
			return Repair
		}
	case r.state == Online && r.marked && r.assignment.InISR:
		return Complete
	}
	return none
}

func (e Assigned) apply(r *Replica) Action {
	r.assignment = Assignment(e)
	return none
}

func (Unassigned) apply(r *Replica) Action {
	r.state = Removed
	return Delete
}

func (e Opened) apply(r *Replica) Action {
	r.disk, r.marked, r.absent = none, e.Partial, false
	r.oldCopy = r.oldCopy.given(e.Partial)
	if e.Fault != NoFault {
		r.state = State(e.Fault)
		if r.resignation == committed { // it was repaired just now, in vain
			return r.pause(RetryLater)
		}
		return none
	}
	r.state, r.resignation = Online, unsent
	if e.Partial {
		r.state = Copying
	}
	return none
}

func (e NotFound) apply(r *Replica) Action {
	r.disk, r.absent = none, true
	r.oldCopy = r.oldCopy.given(e.SetAside)
	a := r.assignment
	// The controller lists a trusted replica as resigned when its broker has lost a directory.
	lost := a.Trusted && (e.Existed || a.Resigned)
	// An empty log that is made while there is nothing to copy would look like a real, older copy.
	useless := !a.Trusted && a.Leader == Nobody
	missing := lost || useless
	if e.SetAside { // a repair goes on, unless its copy had rejoined the ISR and was then lost
		missing = a.Trusted && !a.Resigned
	}
	if missing {
		r.state = Missing
	}
	return none
}

func (e NotCreated) apply(r *Replica) Action {
	r.disk = none
	if !e.ForLackOfRoom {
		r.state = Unusable
		return none
	}
	r.state = NoRoom
	return r.pause(RetrySoon)
}

func (NotRestored) apply(r *Replica) Action {
	r.disk, r.state, r.oldCopy = none, Opening, notRestorable
	return none
}

func (e LogFailed) apply(r *Replica) Action {
	// A log that has failed can get worse, when its whole directory fails.
	if r.state.HasLog() || r.state.Failed() && r.state != Unusable {
		r.state = State(e.Fault)
	}
	return none
}

func (e DirChanged) apply(r *Replica) Action {
	r.stalled = e.Stalled
	return none
}

func (e Done) apply(r *Replica) Action {
	switch e.Action {
	case Repair, Restore:
		r.disk, r.state = none, Opening
	case Complete:
		r.disk, r.marked, r.oldCopy = none, false, noOldCopy
	default:
		r.call = none
		if r.resignation == sent {
			r.resignation = committed
		}
	}
	return none
}

func (e Failed) apply(r *Replica) Action {
	switch e.Action {
	case Repair, Restore:
		r.disk = none
		return r.pause(RetryLater)
	case Complete:
		r.disk = none
		return r.pause(RetrySoon)
	default: // the caller paces the calls to the controller, since it sends many together
		r.call = none
		if r.resignation == sent {
			r.resignation = unsent
		}
		return none
	}
}

func (RetryDue) apply(r *Replica) Action {
	r.pausing = false
	return none
}

func (r *Replica) pause(length Action) Action {
	r.pausing = true
	return length
}
