// Package shard runs a state machine on one partition of an internal topic.
//
// It knows nothing of groups. A [Machine] is rebuilt from the partition's records and then
// changed by operations that run one at a time. It sees time, timers and the log only through
// its [Env], so a test can drive it without goroutines.
//
// # Rounds
//
// One goroutine owns a shard. It runs every operation that is waiting, appends all that they
// wrote at once, and hands each reply back with the log end of that moment. The caller's own
// goroutine then waits for the high watermark. So concurrent writers share appends, the shard
// never waits for replicas, and no reply shows state that a failover could still undo.
//
// # Failure
//
// A write that is certain to fail is refused before the machine changes. If an append fails all
// the same, memory is ahead of the log: the machine is dropped and loaded again, so no machine
// needs rollback code. A commit that only times out changes nothing, since it may yet succeed.
package shard
