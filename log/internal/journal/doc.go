// Package journal makes the appends to all logs of one directory durable with one sync.
//
// A log writes each append to its segment, as it would without a journal, and also gives the journal
// a copy. The copies that gather during one sync form a group, which is written and synced as one.
// After a power cut, a log's recovery puts back from the journal what its segments have lost.
//
// The journal is never the only way to the disk. If it is full or has failed, it refuses entries or
// reports them as failed, and their logs sync their own files.
//
// # What the caller must do
//
//  1. Call [Open] before any log is recovered, and have each log read its [Trace].
//  2. Run [Journal.Serve] on [Writers] goroutines.
//  3. Call [Journal.Tend] each second.
//  4. When [Journal.Due] returns files, sync the segments of every log that has entries, and then
//     call [Journal.Release].
//  5. Call [Journal.Stop]. If all segments are synced after Serve has returned, call [Journal.Remove].
//
// docs/storage.md has the bytes.
package journal
