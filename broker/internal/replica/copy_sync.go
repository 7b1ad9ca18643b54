package replica

import "slices"

// copySyncBytes keeps each sync of a copy short, since the other partitions from that leader wait for it.
const copySyncBytes = 8 << 20

// copySync has a replica that a move waits for put its copy on disk before the leader learns that it
// has caught up. That ends the move and deletes the old replica, which may have held the only
// synced copy. What arrives later is recent, and no more at risk than any other write.
type copySync struct {
	synced   bool // false at first, for what an earlier process copied
	caughtUp bool // it stays true, since a sync for each fetch would keep it behind a busy leader
	bytes    int  // since the last sync
}

func (c *copySync) received(bytes int, caughtUp bool) {
	c.bytes += bytes
	if c.bytes >= copySyncBytes || caughtUp && !c.caughtUp {
		c.synced = false
	}
	c.caughtUp = c.caughtUp || caughtUp
}

// joiningLocked reports whether this replica is outside the ISR during a move.
func (p *Partition) joiningLocked() bool {
	return p.state.Reassigning() && !slices.Contains(p.state.ISR, p.manager.self)
}
