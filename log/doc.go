// Package log stores each partition as a directory of segment files.
//
// Segments hold record batches in wire form, so a fetch is a range of a file. docs/storage.md
// has the bytes. Leaders, ISRs and Kafka error codes belong to the caller.
//
// # Durability
//
// [Log.Append] returns once the kernel has the data, which survives a process crash but not a
// power cut. [Log.Sync] makes it durable.
//
// From time to time a log syncs and writes a checkpoint, which lists every segment with its size
// and holds the leader epochs and producers up to there. [Open] checks the batches beyond the
// checkpoint and cuts the log at the first bad one. Damage within it is reported as a
// [CorruptError] and is never cut. Truncation, retention and compaction all commit by writing a
// checkpoint first and changing the segment files afterwards.
//
// A failed sync takes the log offline. Retrying could report success for pages that the kernel
// has already given up on.
//
// This package is not for use outside Ottla and may change in any release.
package log
