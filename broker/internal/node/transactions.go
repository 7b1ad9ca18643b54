package node

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/relay"
	"github.com/ottla-dev/ottla/coordinator"
)

// startTransactions makes the transaction coordinator and its relay. They call each other, and the
// handler, only once a partition is led or a request served.
func (b *broker) startTransactions() {
	n := b.node
	b.Relay = relay.New(relay.Options{
		NodeID: n.Config.NodeID, Logger: n.Logger, Metadata: b.Metadata, Dialer: n.dialer(),
		AddPartitions: func(ctx context.Context, req *kmsg.AddPartitionsToTxnRequest) *kmsg.AddPartitionsToTxnResponse {
			return b.Transactions.AddPartitionsToTxn(ctx, req)
		},
		WriteMarkers: func(ctx context.Context, req *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse {
			return b.handler.WriteMarkers(ctx, req)
		},
	})
	b.Transactions = coordinator.NewTransactions(coordinator.TransactionOptions{
		Config: n.Config, Logger: n.Logger, Topics: b.Metadata, WriteMarkers: b.Relay.WriteMarkers,
	})
}
