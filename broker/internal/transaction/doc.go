// Package transaction connects a broker's coordinators to partitions, both its own and those of other
// brokers. The transaction coordinator itself is in package coordinator.
//
//   - A [Verifier] asks the transaction coordinator whether a producer may write to a partition that this
//     broker leads (KIP-890). It corresponds to Kafka's AddPartitionsToTxnManager.
//   - A [MarkerSender] sends the markers of a committed or aborted transaction to the leaders of its
//     partitions. It corresponds to Kafka's TransactionMarkerChannelManager.
//   - A [MarkerWriter] receives those markers, and appends them to the partitions that this broker leads.
//   - [CoordinatorLog] gives a coordinator the partition of an internal topic in which it keeps its state.
//
// A transactional produce first gets a verification guard from [replica.Partition.StartVerification]. If
// [Verifier.MustVerify] says so, it then calls [Verifier.Verify], and only after that does it append. The
// end of a transaction starts at [MarkerSender.WriteMarkers], and continues on each leader in
// [MarkerWriter.WriteTxnMarkers].
//
// Calls go in one direction only, so the parts are constructed from right to left:
//
//	Verifier → transaction coordinator → MarkerSender → MarkerWriter → group coordinator
//
// Between brokers the calls are Kafka's AddPartitionsToTxn and WriteTxnMarkers, sent through a channel
// (channel.go). Within one broker they do not touch the network.
package transaction
