// Package lifecycle decides what state a replica is in, what the broker must do for it next, and
// whether it may be elected. It is pure: it has no clock, no goroutine and no I/O.
//
// # States
//
//	                  Missing
//	  its log is gone  ^   | resigned, and the partition has a leader
//	                   |   v
//	NoRoom <--------- Opening ---------------------> Unusable
//	   |     no room   |   ^     any other error
//	   +---------------+   +------------------------------------+
//	           | opened                                         | repaired
//	   +-------+-----------+-------------------+                |
//	   | whole             | whole, resigned   | partial        |
//	   v                   v                   v                |
//	Online <---------> Rejoining            Copying             |
//	   ^ |                 |                  | |               |
//	   +-|-----------------|------------------+ |               |
//	     |                 |  back in the ISR   |               |
//	     +-----------------+--------------------+               |
//	                       | the log fails                      |
//	       +---------------+------------+-------------+         |
//	       v               v            v             v         |
//	   DiskFailed       Damaged     Unreadable   Interrupted    |
//	                       +------------+-------------+---------+
//
// A log that has failed by the time it is opened goes straight to the last row. Every state ends in
// Removed when the partition is deleted or moved away. A restart begins at Opening again, and is the
// only other way out of DiskFailed and Unusable.
//
// While the partition has no leader, Copying goes through Restoring and back to Opening, and so does NoRoom
// if the log that it cannot create is a partial copy.
//
// A stalled log directory is not a state, because it ends by itself and changes nothing on the disk.
// While it lasts the replica serves nothing, and leaves the ISR if the partition can do without it.
//
// # Invariants
//
//   - A partial copy never leads and is never electable. It lacks records that this broker once
//     acknowledged, and the damaged log that it replaces may still hold them.
//   - An empty log never takes the place of one that an election counts on, unless an unclean
//     election has chosen it.
//   - A repair may replace the log by a partial copy, so it begins only once nobody counts on the
//     log. That takes a resignation which was sent after the log failed. An earlier one will not do:
//     since then the leader may have asked the controller to take the replica back into the ISR.
//   - The damaged log is discarded only after the replica has been back in the ISR, or its copy has
//     overtaken it. No election passes it over while it may be whole.
//   - At most one disk action and one call to the controller are under way, besides the final Delete.
//
// Nothing here is stored. After a restart the state follows from the log's own health, its durable
// partial mark, and the metadata.
//
// # What the caller must do
//
// Start with the zero [Replica] and an [Assigned] event. Pass each event to [Step], keep the
// result, and begin the actions that it returns. Report the end of each action with the event that
// its documentation names. Disk actions of one partition must run in the order in which they were
// returned.
package lifecycle
