// Package lifecycle decides what state a replica is in, what the broker must do for it next, and whether it
// may be elected. It is pure: it has no clock, no goroutine and no I/O. Kafka has no equivalent: there, a
// storage error takes the whole log directory offline until the broker restarts.
//
// Start with the states in replica.go and the events and actions in events.go. [Step] holds all the rules.
// The scripts in testdata each show one scenario, and testdata/patch is the common one.
//
// # Terms
//
//   - A log is whole if it has every record that this replica has acknowledged.
//   - To repair a replica is to bring it back by any means. To patch a log is to replace its damaged
//     batches with another replica's.
//   - A log that cannot be patched is set aside, and is then called the old copy. The new log that takes
//     its place is a partial copy until the replica is back in the ISR. A mark on disk says so across
//     restarts. An old copy is made by the store's Repair.
//   - A replica is trusted if an election counts on its log: it is in the ISR, the eligible leader replicas
//     (ELR, KIP-966) or the last known ELR.
//   - A replica resigns by telling the controller that its log has failed. The controller then lists it as
//     offline, and does not elect it. It may still be trusted, as a member of the last known ELR.
//   - A replica that has resigned is taken off the offline list when it joins the ISR. If the partition has
//     no leader, there is no ISR to join, and the replica asks the controller to reinstate it instead.
//   - A replica withdraws if its log is intact but it cannot serve, as when its disk hangs. It leaves the
//     ISR, but is not listed as offline.
//
// # The usual repair
//
//  1. [LogFailed] takes the replica from Online to Damaged, and Step asks for [Resign].
//  2. When that is [Done] and the metadata shows it, Step asks for [Repair].
//  3. When that is Done, the replica is Opening, and Step asks for [Open].
//  4. A log that was patched gives [Opened], and the replica is Rejoining. One that was set aside gives
//     [NotFound], and after [Create] the replica is Copying.
//  5. The [Assigned] event that shows the replica in the ISR makes it Online. For a partial copy, Step then
//     asks for [Complete].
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
// A log that has already failed when it is opened goes straight to the last row. Every state ends in
// Removed when the partition is deleted or moved away. A restart begins at Opening again, and is the only
// other way out of DiskFailed and Unusable.
//
// The diagram leaves out Restoring. While the partition has no leader, Copying goes through Restoring and
// back to Opening, to try the old copy again. So does NoRoom, if the log that it cannot create is a partial
// copy.
//
// A stalled log directory, one in which an operation has hung for too long, is not a state: it ends by
// itself and changes nothing on the disk. While it lasts the replica serves nothing. It also leaves the
// ISR, unless it is the leader and no other replica is in sync.
//
// # Invariants
//
//   - A partial copy never leads and is never electable. It lacks records that this broker once
//     acknowledged, and the old copy may still have them.
//   - An empty log replaces one that an election counts on only as a partial copy, unless an unclean
//     election has chosen the replica.
//   - A repair may replace the log with a partial copy, so it begins only once the replica is out of the
//     ISR and cannot be elected. That takes a resignation that was sent after the log failed. An earlier
//     one is not enough, because the leader may since have asked the controller to take the replica back
//     into the ISR.
//   - The old copy is deleted only after the replica has been back in the ISR, or the partial copy has
//     overtaken it. While the old copy may be whole, an election that compares logs waits for this replica.
//   - At most one disk action and one call to the controller are under way, besides the final Delete.
//
// Nothing here is stored. After a restart the state follows from the log's own health, its partial mark,
// and the metadata.
//
// # What the caller must do
//
// Start with the zero [Replica] and an [Assigned] event. Pass each event to [Step], keep the result, and
// begin the actions that it returns. Report the end of each action with the event that its documentation
// names. Disk actions of one partition must run in the order in which they were returned.
package lifecycle
