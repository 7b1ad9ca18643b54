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
//  1. A Partition's write turn, and below it the log's locks that are held across I/O.
//  2. Manager.applying, whose holder takes none of those.
//  3. Partition.mu, of one partition at a time.
//  4. The locks of the queues and the watchers.
//  5. The locks in packages log and store that are never held across I/O.
//
// docs/architecture.md lists them all. No lock is held across a network call or a wait for followers.
//
// # Errors
//
// Errors that Kafka's protocol defines are *kerr.Error values. The log's own errors pass through.
package replica
