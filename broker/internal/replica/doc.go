// Package replica gives each of a broker's logs its role. A leader takes appends, tracks its
// followers, moves the high watermark and proposes ISR changes; a follower applies what its leader
// sends. Roles come only from committed metadata, through [Manager.Apply].
//
// # A bad disk fails alone
//
// Package lifecycle decides what state each replica is in and what has to be done for it. This
// package passes it the events, and carries out its actions: those on a disk with the workers of
// that log directory, and the calls to the controller with one goroutine that gathers them. Apply
// itself only changes memory, so a disk that hangs holds up its own replicas and nothing else.
//
// # Lock order
//
//  1. Manager.applying, or a Partition's write turn. Nobody holds both.
//  2. Partition.mu, of one partition at a time.
//  3. The locks of the queues and the watchers.
//  4. The locks in packages store and log that are never held across I/O.
//
// Only the write turn is held across I/O, and then the log takes its own I/O locks below it. No lock
// is held across a network call or a wait for followers.
//
// # Errors
//
// Errors that Kafka's protocol defines are *kerr.Error values. The log's own errors pass through.
package replica
