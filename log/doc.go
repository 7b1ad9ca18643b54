// Package log stores one partition as a directory of segment files. A [Log] is the equivalent of Kafka's
// UnifiedLog, with its producer state and its leader epoch cache.
//
// Segments hold record batches in wire form, so a fetch is a range of a file. docs/internals/formats.md has the
// bytes. Leaders, ISRs and Kafka error codes belong to the caller.
//
// A replica uses a [Log]. Package store finds, creates and deletes the logs of a broker and runs their
// background work, through a [Handle] for each. A log calls back into the store only through its [Host].
//
// # Where to start reading
//
//   - A produce: [Log.AppendGuarded] and Log.write in append.go, which gives the journal a copy. When the
//     journal has synced that, it calls journalListener.Synced in journaling.go. An append that is not
//     journaled is synced by [Handle.RunSync] instead. Either way [Offsets].Synced rises, and the replica
//     hears of it through [Log.OnSynced].
//   - A fetch: [Log.ReadWithAborts] in read.go. A follower stores what it has fetched with
//     [Log.AppendCopied].
//   - A failover: the new leader calls [Log.BeginEpoch] and answers its followers with
//     [Log.EpochEndForFollower], both in epochs.go. A follower that has diverged calls [Log.Truncate].
//   - A start: [Recovery] in recover.go, and then journal_replay.go.
//   - A damaged log: see "Damage" below.
//
// # Durability
//
// An append returns once the kernel has the data, which survives a process crash but not a power cut. There
// are three further stages:
//
//  1. Under ottla.durability=disk the append is copied to the journal, a write-ahead log that all logs of
//     one log directory share. Kafka has no equivalent. The append is durable once the journal is synced.
//  2. The segment is synced, by [Log.Sync] or in the background. The log then no longer needs the journal's
//     copy.
//  3. The log writes a checkpoint, the file ottla.checkpoint. It lists every segment with its size, and
//     holds the leader epochs and the producer state. The offset at which it ends is the recovery point.
//
// [Offsets].Synced is the end of what has reached stage 1 or 2. A start scans only the tail, which is the
// part of the log beyond the recovery point. Truncation, retention and compaction commit by writing a
// checkpoint first and changing the segment files afterwards.
//
// A failed sync takes the log offline. A retry could report success for pages that the kernel has already
// dropped.
//
// # Damage
//
// A flaw is any point at which a scan cannot go on. A flaw in the tail that a crash can explain is a torn
// write, and recovery truncates the log there. Any other flaw is damage. Apart from a last batch with a bad
// base offset or leader epoch, the log is not truncated for damage, because the batches after it may have
// been acknowledged. Instead:
//
//  1. A recovery, a read, a compaction or the scrub (scrub.go) meets a [CorruptError]. The log goes
//     offline. If it was in use, Log.fail in health.go does that, and tells the [Host]. The store then
//     calls its OnOffline option, which leads to replica.Manager.LogChanged.
//  2. Handle.recordDamage in damage.go names the damaged segment in a checkpoint, so that a restart does
//     not serve it either.
//  3. The replica leaves the ISR, and then calls the store's Repair. That calls [Handle.Patch], which
//     overwrites the damaged batches with another replica's. The store then runs a new [Recovery].
//  4. If the other replica's batches differ, the store renames the log's directory and keeps it as the "old
//     copy". The replica fetches everything into a new log, which is [Log.Partial] until it has caught up.
//
// If no replica has the records, the operator can salvage the log with "ottla log repair", which gives the
// damaged batches up: see [Stored.Salvage].
//
// # Lock order
//
// This is the order for this package and for package store. A goroutine may skip any step, and never holds
// the locks of two logs. These may be held across I/O:
//
//  1. The store's lock on a partition's name, to create, delete or replace its log.
//  2. Log.maintenance, to write a checkpoint or to remove a segment.
//  3. Log.writing, to append.
//  4. The right to run the log's sync (syncState.running), or a directory's lock for renaming or for
//     syncing its volume.
//  5. A segment's indexIO; then a file's syncing lock; then that of an idle file, to close it.
//
// These are never held across I/O, so code that takes only these never waits for a disk:
//
//  6. Log.mu.
//  7. Either a segment's mu, then a file's mu, then the descriptor cache's mu; or the store's registry,
//     then any one of the mutexes of a directory; or a journal's mutex.
//
// Appends take 3, 6 and 7, and 5 only to make room among the open files. Reads take 5, 6 and 7. A
// read_committed read that finds a damaged index of aborted transactions takes 2 and 3 to rebuild it. Each
// of 1 to 5 belongs to one partition or one directory. The listener of [Log.OnSynced] may be called with 1
// to 4 held.
//
// This package is not for use outside Ottla and may change in any release.
package log
