// Package replica makes a broker's logs into replicas. A leader takes appends, tracks its followers,
// advances the high watermark and proposes ISR changes. A follower appends what its leader sends.
//
// [Manager] corresponds to Kafka's ReplicaManager, and [Partition] to Kafka's Partition. The protocol is
// Kafka's too: followers fetch, leader epochs decide where a log is truncated (KIP-101, KIP-279), only the
// controller changes the ISR (KIP-497), and the high watermark stands still while the ISR is below
// min.insync.replicas (KIP-966). There is no purgatory. A request that has to wait subscribes to the
// partition's events and blocks its own goroutine (events.go).
//
// Ottla adds three things:
//
//   - By default a record is committed only once enough replicas have synced it to disk
//     (tracker.syncedByEnough). The setting is ottla.durability, and the code sees it as Settings.Durable.
//     In this package "synced" means on disk, and "in sync" means in the ISR.
//   - A planned change of leader loses no acknowledged record, even with acks=1 (handover.go).
//   - A damaged log takes only its own replica offline, and the broker repairs it from the other replicas.
//
// Start with partition.go for the state of a replica. Then read tracker.go for the leader's rules: a
// tracker is what a leader knows about its followers in one leader epoch. Then follow one of the four paths
// below.
//
// # A produce
//
//  1. The Produce handler in package api finds the replica with [Manager.Partition] and calls
//     [Burst.Append], which leads to Partition.append in append.go.
//  2. beginAppend takes the write turn, the lock that allows one write to the log at a time
//     (write_turn.go). It checks that the replica leads and, for acks=all, that the ISR is large enough.
//  3. [log.Log.AppendGuarded] assigns the offsets, writes the batch, and starts its sync without waiting
//     for it. Partition.mu is not held meanwhile.
//  4. endAppend checks that the replica still leads, and tells the waiting fetches of the followers. They
//     wake at [Burst.End], after the other produces that arrived together with this one.
//  5. The handler gets a [PendingWrite], and waits in [Waiter.Await] until [Partition.AcksSatisfied] is
//     true. For acks=all, that is when the high watermark has passed the batch.
//  6. When the leader's own sync has ended, the log calls logSynced in synced.go. The followers report
//     their writes and syncs in their fetches, which reach followerFetchedLocked in read.go.
//  7. Both call advanceHighWatermarkLocked. If that raises the high watermark, it sends the event
//     [Committed], which wakes the handler and the consumers' waiting fetches.
//
// Only advanceHighWatermarkLocked raises a leader's high watermark. It runs after each append, after each
// fetch by a follower, after each sync of the leader's own log, and when the ISR changes.
//
// # A fetch
//
// Consumers and followers take the same path on the broker that answers. Package session owns the fetch
// session and the long poll, and calls [Partition.Fetch] in read.go for each partition. That checks the
// leader epoch, checks whether the reader's log has diverged, and returns a range of a segment file.
//
// A follower's fetch offset also tells the leader that the follower has every record below it. So
// followerFetchedLocked records the offset in the tracker, advances the high watermark, and proposes to add
// the follower to the ISR if it has caught up. A periodic check proposes to remove followers that lag
// (isr_check.go). One goroutine sends all proposals to the controller, as Kafka does with AlterPartition
// (proposals.go). The new ISR comes back as metadata.
//
// On the follower, package fetcher asks [Partition.FollowerFetchState] where to fetch from, and passes the
// leader's reply to [Partition.Replicate] in follow.go.
//
// # A change of leader
//
//  1. The controller commits a new leader and a new leader epoch. Package node passes the new metadata
//     image to [Manager.Apply] in apply.go. A role never comes from anywhere else.
//  2. Apply calls assignLocked for each partition that changed, and that leads to takeRoleLocked in
//     role.go.
//  3. The old leader, if it is still running, drops its tracker and wakes all waiters. Produces that still
//     wait for their acks fail with NOT_LEADER_OR_FOLLOWER.
//  4. The new leader starts the epoch at its log end offset, with a new tracker. It does not know its
//     followers' offsets, so its high watermark stands still until every in-sync follower has fetched.
//  5. Apply publishes the image, and then calls the function given to [Manager.OnChange]. That points the
//     fetchers at the new leader, and loads or unloads coordinators.
//  6. Each follower's fetch names the leader epoch of its last batch. If the logs have diverged, the leader
//     replies with the offset at which that epoch ended, and the follower truncates its log (follow.go).
//
// A planned change begins earlier: [Manager.HandOver] pauses appends until a follower has the whole log,
// and proposes that follower as the next leader. A broker that shuts down then calls [Manager.StopAppends]
// for the partitions that it could not hand over.
//
// # A damaged replica
//
// Package lifecycle is a pure state machine that decides what state a replica is in and what has to be done
// for it. This package passes it events and carries out its actions, both through stepLocked in life.go.
//
//  1. A log finds a corrupt batch and goes offline. [Manager.LogChanged], or the request that met the
//     error, tells the life cycle. The replica becomes Damaged, and answers KAFKA_STORAGE_ERROR.
//  2. The replica resigns: it asks the controller to take it out of the leadership, the ISR and the
//     eligible leader replicas (lifecycle_calls.go). Nothing on disk is replaced until the metadata shows
//     that.
//  3. A worker of its log directory runs Partition.repair in disk_actions.go, which calls
//     [store.Store.Repair]. That patches the log, which means that it replaces the damaged batches with the
//     leader's. Partition.fromLeader in patch.go fetches those.
//  4. Partition.open takes over the patched log. If the log could not be patched, the store has set it
//     aside as the "old copy", and Partition.create makes an empty log. That one is marked as a partial
//     copy, and is never elected while it is one.
//  5. The replica follows the leader, and joins the ISR as any follower does. Only then does
//     Partition.complete remove the mark and delete the old copy.
//
// If the partition has no leader, the log is patched from any replica that is running, and is never set
// aside.
//
// # A bad disk fails alone
//
// Apply only changes memory. Logs are created, repaired and deleted afterwards, by workers that each log
// directory has to itself (disk_workers.go). So a disk that hangs holds up its own replicas and nothing
// else.
//
// # Invariants
//
//   - A follower holds the high watermark back from the moment that the leader proposes to add it to the
//     ISR until the controller has committed its removal. So whichever member of the ISR the controller
//     elects has every committed record.
//   - A write is acknowledged only in the leader epoch that its PendingWrite names.
//   - A replica neither leads nor fetches in a new leader epoch while a write from an earlier one is under
//     way.
//   - A follower truncates where the leader epochs say that the logs diverge, and never to its own high
//     watermark.
//
// # Lock order
//
//  1. A Partition's write turn, and after it those locks of the log that are held across I/O.
//  2. Manager.applying. Whoever holds it takes none of the locks above.
//  3. Partition.mu, of one partition at a time.
//  4. The locks of the queues and the watchers.
//  5. The locks in packages log and store that are never held across I/O.
//
// A method of Partition whose name ends in Locked needs Partition.mu. docs/internals/architecture.md lists all the
// locks. No lock is held across a network call or a wait for followers.
//
// # Errors
//
// Errors that Kafka's protocol defines are *kerr.Error values. The log's own errors pass through, and
// package errcode maps them to Kafka's codes.
package replica
