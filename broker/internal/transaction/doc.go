// Package transaction joins a broker's coordinators to partitions, its own and those of others.
//
//   - A [Verifier] asks the transaction coordinator whether a producer may write to a partition that
//     this broker leads (KIP-890).
//   - A [MarkerSender] has the leaders of a decided transaction's partitions write its markers.
//   - A [MarkerWriter] appends the markers of the partitions that this broker leads.
//   - [CoordinatorLog] is the partition of an internal topic in which a coordinator keeps its state.
//
// Calls go one way, so each part is built from finished ones:
//
//	Verifier → transaction coordinator → MarkerSender → MarkerWriter → group coordinator
//
// Between brokers they are Kafka's AddPartitionsToTxn and WriteTxnMarkers. Within one broker they do
// not touch the network.
package transaction
