// Package shard runs a state machine on one partition of an internal topic. It is the counterpart of
// Kafka's CoordinatorRuntime, and both the group coordinator and the transaction coordinator use it.
//
// A [Machine] is first rebuilt from the partition's records, and then changed by operations that run
// one at a time. It reaches the clock, timers and the log only through its [Env], so a test can drive
// it without goroutines. In this package "committed" always means below the partition's high watermark.
//
// # Where to start reading
//
// The owner keeps a [Set], and calls [Set.Lead] and [Set.Resign] as partition leadership changes. Lead
// starts a goroutine that loads the log (load.go) and then serves (shard.go). Requests enter through
// [Do] or [Park] (call.go), and batches that belong to a producer through [Produce].
//
// # Rounds
//
// The shard's goroutine works in rounds. In each it runs the operations that are waiting, appends all
// the records that they wrote, and hands each reply back together with the log end offset. The caller's
// own goroutine then waits until the high watermark reaches that offset. As a result, concurrent
// writers share appends, the shard never waits for followers, and no reply shows state that a failover
// could still undo.
//
// # Failure
//
// A machine calls [Env.Write] first, and changes its memory only if that succeeds. Write refuses what
// is certain to fail, such as a batch that is too large. If the append itself fails later, memory is
// ahead of the log. The shard then drops the machine and loads a new one, so no machine needs code to
// roll back. If only the wait for the high watermark times out, the machine is kept, because the
// records are in the log and may still be committed.
package shard
