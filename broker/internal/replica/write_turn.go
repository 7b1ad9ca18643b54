package replica

import "github.com/ottla-dev/ottla/log"

// A write is an append, a truncation or a deletion of records that has the partition's write turn.
//
// A change of role does not wait for it, since it may hang. Instead the replica neither leads nor
// reports a position in the new leader epoch until the write has ended. So a deposed leader's last
// append, or a follower's last truncation, cannot change a log that others already count on.
type write struct {
	log         *log.Log
	leaderEpoch int32
}

// beginWrite waits for the write turn. It gives up if allowed, which is called with p.mu held,
// returns an error. Otherwise the caller must call endWriteLocked.
//
// It looks again after each change of role, so that nobody stays behind a write that hangs once the
// replica has been replaced or its directory has stalled.
func (p *Partition) beginWrite(allowed func() error) (write, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.writing.log != nil {
		if err := allowed(); err != nil && !p.gettingReadyLocked() {
			return write{}, err
		}
		p.turnChanged.Wait()
	}
	if err := allowed(); err != nil {
		p.turnChanged.Signal()
		return write{}, err
	}
	p.writing = write{log: p.log, leaderEpoch: p.state.LeaderEpoch}
	return p.writing, nil
}

// endWriteLocked passes the turn on, and takes any role that has waited for the write.
func (p *Partition) endWriteLocked() {
	awaited := p.earlierWriteLocked()
	p.writing = write{}
	if awaited {
		p.takeRoleLocked()
	}
	p.turnChanged.Signal()
}

// endWrite is endWriteLocked for a write that has nothing to announce. It returns err.
func (p *Partition) endWrite(w write, err error) error {
	p.mu.Lock()
	p.endWriteLocked()
	p.mu.Unlock()
	return p.noteFailure(w.log, err)
}

// earlierWriteLocked reports whether a write that began in an earlier leader epoch is still under way.
func (p *Partition) earlierWriteLocked() bool {
	return p.writing.log != nil && p.writing.leaderEpoch != p.state.LeaderEpoch
}
