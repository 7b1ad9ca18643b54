package lifecycle

// Renamed says that the topic's name has changed, because it was deleted and is kept, or was undeleted. The
// replica ends without deleting its log. A new replica takes the log over under the new name, and begins as
// after a restart.
type Renamed struct{}

func (Renamed) apply(r *Replica) Action {
	r.state = Removed
	return none
}
