// Package store owns a broker's log directories and the logs in them, like Kafka's LogManager. It finds the
// logs at a start, creates, deletes, repairs and moves them, and runs their background work.
//
// The caller locks the directories with [OpenDirs], recovers the logs with [Open], and ties new directories
// to the cluster with [Dirs.Adopt]. To stop, it calls [Store.Close] and then [Dirs.Close]. Produces and
// fetches do not pass through the store: they use the [log.Log] that it returns.
//
// # Where to start reading
//
//   - A start: [Open] and loader.load in open.go.
//   - The life of a log: [Store.Create] and [Store.Delete] in store.go.
//   - The syncs behind an acknowledgement: journal.go and syncs.go. Other background work: workers.go.
//   - A damaged replica: [Store.Repair] in repair.go, then [Store.MarkComplete], or [Store.Restore] if the
//     leader is lost first. Package log describes how damage is found.
//   - A disk that fails or hangs: health.go.
//
// # The catalog
//
// Every log directory has a copy of the catalog, which lists all of the broker's logs that have synced
// data, and says whether the last stop was clean. A log that is listed and not found is missing. The broker
// must not take a missing log for a new, empty one.
//
// # Directories fail independently
//
// Each log directory has its own goroutines, open files, journal, copy of the catalog and trash. No lock
// that is held across I/O is shared between directories. So a disk that hangs delays only the calls and the
// background work of its own logs. Little work touches two directories: a move, the removal of an old copy,
// and Close. That work waits for the other directory only until it counts as stalled, which is after
// replica.lag.time.max.ms.
//
// These methods of a [Store] do I/O: Create, CreatePartial, Rename, Delete, MakeStray, SetAsideOutdated,
// SyncDeletions, Shortfall, Repair, Patch, ReadForPatch, Restore, MarkComplete and Close. No other waits
// for a disk. Package log has the lock order of both packages.
//
// # Directories that are not logs
//
// A partition's directory that is no longer a log is first renamed. The suffix says what it is:
//
//   - "-delete" is a deleted log. Its files are removed at once, and the empty directory stays until no
//     catalog lists the log. It tells a start that the log was deleted and not lost.
//   - "-future" is the copy that a move is making, or any copy that is no longer needed. It says nothing
//     about the log, and a start removes it.
//   - "-damaged" is an old copy: a damaged log that is kept while the replica fetches everything again.
//     [Store.Repair] makes it. While it exists, the partition's new log is partial.
//   - "-stray" is a stray: it has records, and nothing shows that they may be deleted. The store leaves it
//     to the operator. [Store.MakeStray] makes a stray, and never an old copy.
//
// This package is not for use outside Ottla and may change in any release.
package store
