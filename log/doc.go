// Package log stores one partition as a directory of segment files.
//
// Segments hold record batches in wire form, so a fetch is a range of a file. docs/storage.md
// has the bytes. Leaders, ISRs and Kafka error codes belong to the caller.
//
// A replica uses a [Log]. Package store makes, finds and deletes the logs of a broker, and runs their
// background work, through a [Handle] for each. All that a log knows of the store is its [Host].
//
// # Durability
//
// An append returns once the kernel has the data, which survives a process crash but not a power
// cut. [Log.Sync] makes it durable. Under ottla.durability=disk the log sees to that by itself, mostly
// through its directory's journal, and [Offsets].Synced says how far it has got.
//
// From time to time a log syncs and writes a checkpoint, which lists every segment with its size
// and holds the leader epochs and producers up to there. A [Recovery] checks the batches beyond the
// checkpoint and cuts the log where a crash has torn it. Any other damage is reported as a
// [CorruptError] and is never cut. Truncation, retention and compaction all commit by writing a
// checkpoint first and changing the segment files afterwards.
//
// A failed sync takes the log offline. Retrying could report success for pages that the kernel
// has already given up on.
//
// # Lock order
//
// This is the order for this package and for package store. A goroutine may skip any step, and
// never holds the locks of two logs. These may be held across I/O:
//
//  1. The store's claim on a partition's name, to create, delete or replace its log.
//  2. Log.maintenance, to write a checkpoint or to remove a segment.
//  3. Log.writing, to append.
//  4. The log's turn to sync (syncState.running), or a directory's lock for renaming or for
//     syncing its volume.
//  5. A segment's indexIO; then a file's syncing; then the syncing of an idle file, to close it.
//
// These are never held across I/O, so whatever takes only these never waits for a disk:
//
//  6. Log.mu.
//  7. Either a segment's mu, then a file's mu, then the descriptor cache's mu; or the store's
//     registry, then any one of the mutexes of a directory; or a journal's.
//
// Appends take 3, 6 and 7, and 5 only to make room among the open files. Reads take 5, 6 and 7. A
// read_committed read that finds a damaged index of aborted transactions takes 2 and 3 to rebuild
// it. Each of 1 to 5 belongs to one partition or one directory. The listener of [Log.OnSynced] may be
// called with 1 to 4 held.
//
// This package is not for use outside Ottla and may change in any release.
package log
