// Package store owns a broker's log directories and the logs in them. It finds the logs at a start,
// places, deletes, repairs and moves them, and runs their background work.
//
// # A disk fails alone
//
// Each directory has its own goroutines, open files, copy of the catalog and trash, and no lock that
// is held across I/O is shared between directories. So a disk that hangs holds up only the calls
// and the upkeep of its own logs. Little work touches two directories: a move, the removal of an
// old copy, and Close. That work waits for the other directory only until it counts as stalled,
// which is after replica.lag.time.max.ms.
//
// Create, Rename, Delete, SetAside, SyncDeletions, Shortfall, Repair, MarkComplete and Close do I/O.
// No other method of a [Store] waits for a disk. Package log has the lock order of both packages.
//
// # What lies beside the logs
//
// A directory that is no longer a log is first renamed, and its new name says whose it was:
//
//   - "-delete" is a deleted log. Its name stays until no catalog lists the log, so that a start
//     does not take the log for lost.
//   - "-future" is a copy that is not needed, or not yet. It explains nothing, and may go at once.
//   - "-damaged" is an old copy, which a repair set aside. While it exists, the partition's log is
//     partial.
//   - "-stray" is left to the operator: it has records, and nothing says that they may go.
//
// This package is not for use outside Ottla and may change in any release.
package store
