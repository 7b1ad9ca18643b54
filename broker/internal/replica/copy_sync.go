package replica

import "slices"

// copySyncBytes is how much a new replica copies between two syncs. It keeps each sync short, because the
// fetcher's other partitions wait for it.
const copySyncBytes = 8 << 20

// A copySync makes a replica that is outside the ISR during a reassignment sync its log before the leader
// learns that it has caught up. Catching up completes the reassignment and deletes the old replica, which
// may have had the only synced copy of old records.
//
// Once the replica has caught up, it does not sync before every fetch, since that would keep it behind a
// busy leader. The records that arrive from then on are recent, and no more at risk than any other write.
type copySync struct {
	synced   bool // no sync is due; false at first, since an earlier process may have left records unsynced
	caughtUp bool // it has reached the leader's high watermark at least once
	bytes    int  // copied since the last sync
}

func (c *copySync) received(bytes int, caughtUp bool) {
	c.bytes += bytes
	if c.bytes >= copySyncBytes || caughtUp && !c.caughtUp {
		c.synced = false
	}
	c.caughtUp = c.caughtUp || caughtUp
}

// joiningForReassignmentLocked reports whether this replica is outside the ISR during a reassignment.
func (p *Partition) joiningForReassignmentLocked() bool {
	return p.state.Reassigning() && !slices.Contains(p.state.ISR, p.manager.self)
}
