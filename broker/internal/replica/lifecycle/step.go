package lifecycle

// Step returns the replica after an event, and the actions to begin.
//
// Apart from pauses and Delete, the actions follow from the new state alone, and not from the event. So an
// action that has failed is asked for again for as long as it is needed, and it does not matter if the
// caller skips a version of the metadata.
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
	// A missing log may be created once the resignation is committed and the partition has a leader. That
	// leader is either another replica to copy from, or this one as the choice of an unclean election.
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
	// A partial copy is made only after a resignation, and a replica that has resigned becomes trusted
	// again only by joining the ISR. So a copy that is trusted and not resigned has caught up, even if a
	// crash kept its partial mark from being removed.
	caughtUp := r.assignment.Trusted && !r.assignment.Resigned
	switch {
	case r.state == Copying && !caughtUp:
		return Copying
	case r.assignment.Resigned:
		return Rejoining
	}
	return Online
}

// considerRestoring enters Restoring if a partial copy has no leader to copy from, and the log that was set
// aside may be whole. It leaves Restoring when there is a leader again.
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

// updated returns what is known about the old copy after an Open or a Create has shown whether there is
// one.
func (o oldCopy) updated(exists bool) oldCopy {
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
		if !r.resignationInEffect() {
			return Resign
		}
	case (r.state == Copying || r.state == Restoring) && !a.Resigned:
		// A controller of the first release clears a broker's resignations when the broker registers.
		// Unless the replica resigns again, an unclean election could choose its partial copy.
		return Resign
	case r.stalled || r.state == NoRoom:
		// A leader that is the whole ISR stays, because no other replica could take over.
		if a.InISR && (a.Leader != Self || a.OthersInISR) {
			return Withdraw
		}
	case r.state == Rejoining && a.Leader == Nobody:
		return Reinstate
	}
	return none
}

// resignationInEffect reports whether the replica has resigned since its log failed or went missing, and
// the metadata still says so. Only then is it certain that the replica is in no ISR and is listed as
// offline.
func (r Replica) resignationInEffect() bool {
	return r.resignation == committed && r.assignment.Resigned
}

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
		if r.resignationInEffect() && r.assignment.Leader != Self {
			return Repair
		}
	case r.state == Restoring:
		return Restore
	case r.state == Interrupted:
		if r.resignationInEffect() {
			return Repair
		}
	case r.state == Online && r.partialMark && r.assignment.InISR:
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
	r.disk = none
	r.partialMark, r.absent = e.Partial, false
	r.oldCopy = r.oldCopy.updated(e.Partial)
	if e.Fault != NoFault {
		r.state = State(e.Fault)
		// A committed resignation means that the log was repaired just now. It has failed again, so wait
		// before the next attempt.
		if r.resignation == committed {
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
	r.disk = none
	r.absent = true
	r.oldCopy = r.oldCopy.updated(e.HasOldCopy)
	a := r.assignment
	// An election counts on a log that is gone. Either the broker's catalog lists the log, or the
	// controller has marked the replica as resigned because the broker registered without one of its
	// directories.
	lost := a.Trusted && (e.Existed || a.Resigned)
	// Without a leader there is nothing to copy. An empty log would look to an election like a real replica
	// that is merely behind.
	nothingToCopy := !a.Trusted && a.Leader == Nobody
	missing := lost || nothingToCopy
	// A repair was under way, and goes on with a new partial copy. The exception is a copy that had already
	// rejoined the ISR and was then lost.
	if e.HasOldCopy {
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
	r.disk = none
	r.state, r.oldCopy = Opening, notRestorable
	return none
}

func (e LogFailed) apply(r *Replica) Action {
	// A log that has already failed can get a new fault, as when its whole directory fails.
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
		r.disk = none
		r.state = Opening
	case Complete:
		r.disk = none
		r.partialMark, r.oldCopy = false, noOldCopy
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
	default:
		// There is no pause here. The caller paces the calls to the controller, since it sends many
		// together.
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
