package node

import (
	"github.com/ottla-dev/ottla/broker/internal/transaction"
	"github.com/ottla-dev/ottla/coordinator"
)

// startTransactions creates the transaction coordinator, and the parts that connect it to the partitions.
// The replica manager and the group coordinator must exist already.
func (b *broker) startTransactions() {
	n := b.node
	options := transaction.Options{
		NodeID: n.Config.NodeID, Logger: n.Logger, Metadata: b.Metadata, Dialer: n.dialer(),
	}
	b.Markers = &transaction.MarkerWriter{
		Logger: n.Logger, Metadata: b.Metadata, Replicas: b.Replicas, Groups: b.Coordinator,
	}
	b.markerSender = transaction.NewMarkerSender(options, b.Markers)
	b.Transactions = coordinator.NewTransactions(coordinator.TransactionOptions{
		Config: n.Config, Logger: n.Logger, Topics: b.Metadata,
		WriteMarkers: b.markerSender.WriteMarkers,
	})
	b.Verifier = transaction.NewVerifier(options, b.Replicas, b.Transactions)
}
