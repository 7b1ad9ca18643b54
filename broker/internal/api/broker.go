package api

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/fetcher"
	"github.com/ottla-dev/ottla/broker/internal/lag"
	"github.com/ottla-dev/ottla/broker/internal/metacache"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/session"
	"github.com/ottla-dev/ottla/broker/internal/transaction"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/coordinator"
	"github.com/ottla-dev/ottla/log/store"
)

// applyWait bounds the wait for this broker to apply a metadata change that has been committed.
const applyWait = 30 * time.Second

// A Broker holds the components that only brokers have, and that handlers use.
type Broker struct {
	ControllerClient *controller.Client

	Metadata    *metacache.Cache
	Logs        *store.Store
	Replicas    *replica.Manager
	Sessions    *session.Cache // fetch sessions
	Fetchers    *fetcher.Manager
	Coordinator *coordinator.Coordinator

	Transactions *coordinator.Transactions
	Verifier     *transaction.Verifier
	Markers      *transaction.MarkerWriter
}

// A BrokerHandler serves a broker's listeners.
type BrokerHandler struct {
	*Handler
	Broker
	Lag *lag.Source

	producerIDs      producerIDs
	fencedBrokers    fencedBrokers
	creationWarnings rate.Sometimes // see logCreationFailure
}

// NewBroker returns the handler of a broker's listeners.
func NewBroker(node Node, broker Broker) *BrokerHandler {
	b := &BrokerHandler{
		Broker:           broker,
		Lag:              lag.NewSource(broker.Metadata, broker.Replicas, broker.Coordinator),
		producerIDs:      newProducerIDs(),
		creationWarnings: rate.Sometimes{Interval: creationWarningInterval},
	}
	b.Handler = newHandler(node, b, append(sharedTable(), b.table()...))
	return b
}

func (b *BrokerHandler) image() *metadata.Image { return b.Metadata.Image() }

// caughtUp is always true, since a broker starts serving only after it has seen its own registration.
func (b *BrokerHandler) caughtUp() bool { return true }

func (b *BrokerHandler) allows(client acl.Client, op acl.Operation, r acl.Resource) bool {
	return b.Authorizer.Allows(b.image().ACLs(), client, op, r)
}

func (b *BrokerHandler) awaitApplied(ctx context.Context, index uint64) {
	ctx, cancel := context.WithTimeout(ctx, applyWait)
	defer cancel()
	_ = b.Metadata.AwaitIndex(ctx, index) // even after a timeout, the change is committed
}
