// Package journal makes the appends to all logs of one log directory durable with one sync. It is a
// write-ahead log with group commit. Kafka has no equivalent: it syncs each partition by itself, and by
// default leaves durability to replication.
//
// A log writes each append to its segment, as it would without a journal, and also gives the journal a
// copy. The copies that gather during one sync form a group, which is written and synced as one. The
// journal is read only at a start, when a log's recovery writes back what its segments have lost in a power
// cut.
//
// An entry names its log by a [Token]. The journal never removes single entries. A log cancels all of its
// entries by dropping its token.
//
// The journal is never the only way to the disk. If it is full or has failed, it refuses entries or reports
// them as failed, and their logs sync their own segments.
//
// # The path of a produce
//
//  1. The log calls [Journal.Append], which copies the batches into the group that is gathering, and
//     returns.
//  2. A goroutine in [Journal.Serve] takes that group as soon as the previous one is synced. ring.write, in
//     ring.go, writes the group to one of the journal's files and syncs that.
//  3. Serve calls [Listener.Synced] for each append of the group. The produce continues in package log, in
//     journalListener.Synced.
//
// The log's side is in log/journaling.go and log/journal_replay.go, and the store's in
// log/store/journal.go.
//
// # What the caller must do
//
//  1. Call [Open] before any log is recovered, and have each log read its [LogEntries].
//  2. Run [Journal.Serve] on [Writers] goroutines.
//  3. Call [Journal.Tick] each second.
//  4. When [Journal.Due] returns files, sync the segments of every log that has entries, and then call
//     [Journal.Release].
//  5. Call [Journal.Stop], and [Journal.Close] once Serve has returned. If all segments are synced by then,
//     call [Journal.Remove].
//
// docs/internals/formats.md has the bytes.
package journal
