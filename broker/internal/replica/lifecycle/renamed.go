package lifecycle

// Renamed says that the topic was deleted and is kept, or was undeleted. The replica ends, and leaves
// its log to a new one under the new name, which begins as after a restart.
type Renamed struct{}

func (Renamed) apply(r *Replica) Action {
	r.state = Removed
	return none
}
