// Package controller keeps the cluster's metadata and elects partition leaders. It does the work of
// Kafka's KRaft controller, and of the broker's side of that protocol. The ideas are Kafka's: a
// replicated metadata log, broker epochs, fencing, and eligible leader replicas (ELR, KIP-966). The
// protocol between nodes is Ottla's own, and the log is replicated by etcd's Raft.
//
// Every process runs a [Node]. It follows the metadata log, publishes the result as immutable images, and
// forwards requests to the active controller, which is the node that leads the quorum. A process that is
// a broker also runs a [Client], which registers the broker, sends its heartbeats and makes its requests.
//
// This package holds the goroutines and the calls between nodes. The rest is in the packages below it:
//
//   - metadata has the records of the log, and the image that they build.
//   - internal/liveness decides which brokers have failed.
//   - internal/state decides everything else: elections, ISR changes and admin requests. It uses
//     internal/placement for new replicas and internal/balance for moves.
//   - internal/quorum runs Raft, internal/store keeps its log on disk, and internal/wire carries the
//     calls.
//
// # Invariants
//
//   - The metadata changes only when a committed entry is applied. Every node applies the same entries in
//     the same order, with the same code.
//   - One goroutine makes all decisions, one at a time. Each decision is one entry, so no image shows
//     half of one.
//   - A call may be served more than once, because its sender repeats it until it is answered.
//
// # A failover
//
//  1. A heartbeat is a long poll, and each broker always has one waiting, or "parked", at the active
//     controller (Client.sendHeartbeats). The controller records it in brokerMonitor.recordHeartbeat.
//  2. When the heartbeat's connection closes, or the next heartbeat is late, brokerMonitor.run probes the
//     broker: it connects to the broker's listener and sends a ping. If the heartbeat is late, it asks other
//     brokers to probe it too. liveness.Tracker.Failures decides from the results whether the broker has
//     failed. After a kill -9 the connection is refused, and that alone is enough.
//  3. activeController.run wakes up and calls fenceFailedBrokers, which calls state.View.Fence. That
//     returns the records that fence the broker, take it out of every ISR, and elect new leaders from the
//     ISR or else the ELR.
//  4. activeController.commit proposes those records as one Raft entry.
//  5. Once the entry is committed, the quorum calls stateMachine.Apply on every node. That builds the
//     next image and publishes it.
//  6. Each broker is waiting for that image in [Node.Await], in applyMetadata of package
//     broker/internal/node. It gives its replicas their new roles, shows the image to clients, and calls
//     [Client.Applied]. "A change of leader" in package broker/internal/replica goes on from there.
//  7. When the failed broker starts again, it calls [Client.Register]. Once it has applied the metadata,
//     unfenceReadyBrokers unfences it. Each partition's leader adds it to the ISR again when it has caught
//     up, through [Client.AlterPartition].
//
// If the dead node was the active controller, the voters first elect a new one
// (internal/quorum/election.go), and Node.runActiveTerms starts an activeController there. A planned
// change of leader takes another path, which loses no acks=1 records: see leave.go and handovers.go.
//
// # An election after a damaged or lost replica
//
//  1. A broker that finds a damaged log calls [Client.Resign]. A broker that crashed, or that has lost a
//     directory, shows that in [Client.Register]. Either way the replica may lack committed records, so
//     it leaves the ISR and the ELR.
//  2. Usually another member of the ISR or the ELR leads, and the replica catches up from it and rejoins
//     the ISR. That is the end of it.
//  3. If both sets are empty, the metadata cannot tell which replica has every committed record. The
//     partition has no leader until the controller has compared the replicas' logs: see
//     state.LogComparison. The exception is a partition with one replica, whose broker has crashed but
//     still has its log. That replica leads again without a comparison.
//  4. brokerMonitor.requestLogEnds asks the replicas' brokers where their logs end. The queries go out in
//     heartbeat replies. Each broker answers in Client.sendUpdates with a [LogSummary], and the
//     logEndCollector gathers the answers.
//  5. activeController.run passes the answers to state.View.ElectFromLogEnds. That elects the most
//     complete log, or goes on waiting if a replica that is down, damaged or missing may hold more. The
//     election is committed and published as in a failover.
//  6. A broker that repairs its replica while the partition still has no leader calls [Client.Reinstate],
//     and the logs are compared again.
//
// docs/internals/controller.md describes founding, membership and failover.
//
// This package is exported for the broker's use and may change in any release.
package controller
