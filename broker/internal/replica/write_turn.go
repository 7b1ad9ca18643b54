package replica

import "github.com/ottla-dev/ottla/log"

// A write is an append, a truncation or a deletion of records that is under way. A partition has one at a
// time, and that one is said to have the write turn. The turn is a lock that is held across disk I/O. It is
// built on Partition.mu and a sync.Cond so that a waiter can give up when the role changes.
//
// A change of role does not wait for the write, because the disk may hang. Instead the replica neither
// leads nor fetches in the new leader epoch until the write has ended. So an old leader's last append, or a
// follower's last truncation, cannot change a log that other replicas already rely on.
type write struct {
	log         *log.Log
	leaderEpoch int32
}

// beginWrite waits for the write turn. It calls allowed with p.mu held, and gives up if that returns an
// error. After a success the caller must call endWrite or endWriteLocked.
//
// It calls allowed again after each change of role. So a caller does not stay queued behind a write that
// hangs once the replica has lost its role or its directory has stalled.
func (p *Partition) beginWrite(allowed func() error) (write, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.writing.log != nil {
		// A new leader that only waits for this write is about to serve, so the caller waits with it.
		if err := allowed(); err != nil && !p.gettingReadyLocked() {
			return write{}, err
		}
		p.turnChanged.Wait()
	}
	if err := allowed(); err != nil {
		p.turnChanged.Signal() // the turn is still free, so wake the next waiter
		return write{}, err
	}
	p.writing = write{log: p.log, leaderEpoch: p.state.LeaderEpoch}
	return p.writing, nil
}

// endWriteLocked releases the write turn. If a new leader epoch was waiting for the write, the replica
// takes its new role now.
func (p *Partition) endWriteLocked() {
	roleWaits := p.earlierWriteLocked()
	p.writing = write{}
	if roleWaits {
		p.takeRoleLocked()
	}
	p.turnChanged.Signal()
}

// endWrite takes p.mu and releases the write turn, without notifying watchers. It takes the replica offline
// if err says that the log has failed, and returns err.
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
