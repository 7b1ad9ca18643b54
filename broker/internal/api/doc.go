// Package api serves the Kafka APIs. It decodes each request, checks the client's rights and quotas,
// calls the replicas, the coordinators or the controller, and encodes the response. It is the counterpart
// of Kafka's KafkaApis and ControllerApis. Package server owns the sockets, and calls this package once
// for each request.
//
// table.go lists every API with its versions, its handler and its access rule. Each API, or small family
// of them, has a file with its handler and its authorize function.
//
// # The path of every request
//
//  1. [Handler.Open] creates a connection for each client. Package server passes each frame to
//     connection.Handle, in login.go, which enforces the SASL login.
//  2. connection.dispatch, in handler.go, finds the API's route. It checks the version and the size
//     limits, looks up the client's quotas, and runs the route.
//  3. route.go has three kinds of route for Kafka's APIs. Produce and Fetch are dataPath routes,
//     described below. An inline route runs its handler on the connection's reader goroutine. A blocking
//     route returns a [server.DelayedReply], so its handler runs on the connection's replier goroutine
//     and may wait. Ottla's own APIs have their routes in private.go.
//
// Handlers wait by blocking. There are no purgatories and no callbacks.
//
// # The path of a produce
//
// All of these steps are in produce.go.
//
//  1. BrokerHandler.produce decodes the request, without copying its records.
//  2. For each partition, produceCall.validateAndAppend gets the [replica.Partition] from the
//     [replica.Manager], and checks the batch with [record.Validate].
//  3. produceCall.appendBatch calls [replica.Burst.Append]. Here the produce enters package replica,
//     which writes the batch to the log and returns a [replica.PendingWrite].
//  4. If the acks of every write are satisfied already, produceCall.respond replies at once. Otherwise
//     produceCall.awaitAcks runs as a delayed reply. It waits in [replica.Waiter.Await], and then
//     responds.
//
// A batch that opens a transaction in its partition may have to be verified with the transaction
// coordinator between steps 2 and 3 (KIP-890). That is in produce_transactional.go.
//
// # The path of a fetch
//
// Consumers and followers take the same path, which is in fetch.go.
//
//  1. BrokerHandler.fetch decodes the request, and passes it to [session.Cache.Begin] to open or continue
//     its fetch session (KIP-227).
//  2. [session.Fetch.Read] calls [replica.Partition.Fetch] for each partition that may have changed. Here
//     the fetch enters package replica. It returns ranges of segment files, not bytes.
//  3. If that found fewer than the request's minimum bytes, fetchCall.longPoll runs as a delayed reply.
//     It waits in [session.Fetch.Wait], which reads again after each change.
//  4. fetchCall.respond encodes the response, and hands the file ranges to [server.Output.AppendRecords].
//
// # Other requests
//
// Group and transaction requests go to package coordinator. Requests that change the metadata are
// forwarded to the active controller (forward.go). Most that only read it are answered from this node's
// metadata image.
package api
