package node

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/api"
	"github.com/ottla-dev/ottla/broker/internal/fetcher"
	"github.com/ottla-dev/ottla/broker/internal/metacache"
	"github.com/ottla-dev/ottla/broker/internal/quota"
	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/server"
	"github.com/ottla-dev/ottla/broker/internal/session"
	"github.com/ottla-dev/ottla/broker/internal/transaction"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/coordinator"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/store"
	"github.com/ottla-dev/ottla/protocol"
)

// A broker is the part of a node that stores records and serves clients.
type broker struct {
	api.Broker
	node    *Node
	epoch   int64 // the broker epoch; until the broker has registered, that of the last process or -1
	servers []namedServer
	handler *api.BrokerHandler
	ready   chan struct{} // closed once handler is set and the broker is unfenced

	catchingUp atomic.Int64 // replicas that have yet to be in sync since the start

	descriptors int64 // how many file descriptors client connections may use
	connections *quota.Connections

	purgedForSpace atomic.Int64

	markerSender *transaction.MarkerSender
	coordinators map[string]coordinatorOfTopic // by the name of their internal topic
	coordinating map[*replica.Partition]int32  // the partitions given to a coordinator, each with its leader epoch
	stopApplying context.CancelFunc
	applying     sync.WaitGroup
}

// newBroker starts accepting connections at once. While the node waits for a quorum or recovers its logs,
// clients are then turned away and do not hang.
func newBroker(n *Node) *broker {
	b := &broker{node: n, epoch: -1, ready: make(chan struct{}), coordinating: make(map[*replica.Partition]int32)}
	b.Metadata, b.ControllerClient = metacache.New(n.Config), controller.NewClient(n.controller)
	b.descriptors, b.connections = connectionDescriptors(), quota.NewConnections()
	listeners := n.brokerListeners()
	for _, l := range listeners {
		opts := server.Options{
			Open:          func(client server.Client) (server.ConnHandler, error) { return b.handler.Open(l.Name, client) },
			Ready:         b.ready,
			MaxFrameBytes: n.Config.SocketRequestMaxBytes,
		}
		// A listener that is only for other brokers has no connection limit, so that clients cannot block
		// replication.
		if l.Name != n.Config.InterBrokerListener || len(listeners) == 1 {
			opts.Admit = b.admit
		}
		b.servers = append(b.servers, n.newServer(l, opts))
	}
	for _, s := range b.servers {
		s.Start()
	}
	return b
}

// start recovers the logs, registers, and returns once the controller has unfenced the broker.
func (b *broker) start(ctx context.Context) error {
	n := b.node
	if err := b.openLogs(); err != nil {
		return err
	}
	epoch, err := b.ControllerClient.Register(ctx, b.registration())
	if err != nil {
		return fmt.Errorf("register with the controller: %w", err)
	}
	b.epoch = epoch
	b.Sessions = session.NewCache(b.Metadata, b.Replicas, n.Random.Fork("fetch sessions"))
	b.Fetchers = fetcher.New(fetcher.Options{
		Logger: n.Logger, Metadata: b.Metadata, Dialer: n.dialer(), BrokerEpoch: epoch,
	})
	b.Coordinator = coordinator.New(coordinator.Options{
		Config: n.Config, Logger: n.Logger, Topics: b.Metadata, Random: n.Random.Fork("member ids"),
	})
	b.startTransactions()
	b.coordinators = map[string]coordinatorOfTopic{
		config.OffsetsTopic:      b.Coordinator,
		config.TransactionsTopic: b.Transactions,
	}
	b.handler = api.NewBroker(n.apiNode(), b.Broker)

	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var applyCtx context.Context
	applyCtx, b.stopApplying = context.WithCancel(context.Background())
	b.Replicas.OnChange(func(changed []*replica.Partition) {
		b.Fetchers.Assign(changed)
		b.coordinate(changed)
	})
	b.applying.Go(func() {
		defer giveUp()
		b.applyMetadata(applyCtx)
	})
	b.applying.Go(func() { b.reportApplied(applyCtx) })
	b.applying.Go(func() { b.confirmRemovals(applyCtx) })
	b.applying.Go(func() { b.purgeForSpace(applyCtx) })
	err = b.Metadata.Await(ctx, func(image *metadata.Image) bool {
		return image.Broker(n.Config.NodeID).Active()
	})
	if err != nil {
		return fmt.Errorf("wait for the controller to let this broker serve: %w", err)
	}
	b.followCatchUp(applyCtx)
	b.createStartTopics(ctx, applyCtx)
	close(b.ready)
	return nil
}

func (b *broker) openLogs() error {
	n := b.node
	var replicas atomic.Pointer[replica.Manager]
	// Changes from before the replica manager exists can be dropped: each replica checks its log when it
	// opens it.
	logChanged := func(l *log.Log) {
		if m := replicas.Load(); m != nil {
			m.LogChanged(l)
		}
	}
	var err error
	b.Logs, err = store.Open(n.dirs, store.Options{
		Config:    n.Config,
		Logger:    n.Logger,
		Random:    n.Random.Fork("logs"),
		Level:     func() format.Level { return b.Metadata.Image().Level() },
		OnOffline: logChanged,
		OnMoved:   logChanged,
		OnDirChanged: func(dir string) {
			if m := replicas.Load(); m != nil {
				m.DirChanged(dir)
			}
		},
	})
	if err != nil {
		return err
	}
	// If the broker stops before it has registered, the logs are closed with this epoch again.
	b.epoch = b.Logs.PreviousEpoch()
	b.Replicas = replica.New(replica.Options{
		Metadata: b.Metadata, Logger: n.Logger, Logs: b.Logs, Controller: b.ControllerClient,
		FetchFromLeader: fetcher.BatchesFromLeader(n.dialer()), FetchFromReplica: fetcher.BatchesFromReplica(n.dialer()),
	})
	replicas.Store(b.Replicas)
	return nil
}

func (b *broker) registration() controller.Registration {
	r := controller.Registration{
		PreviousEpoch:  b.Logs.PreviousEpoch(),
		Directories:    b.Logs.DirectoryIDs(),
		LogEnd:         b.Replicas.LogEnd,
		HandOver:       b.Replicas.HandOver,
		OnNewDirectory: b.Replicas.SetAsideOutdated,
	}
	topics := map[protocol.TopicID]bool{}
	for _, id := range b.Logs.LogsAndOldCopies() {
		topics[id.TopicID] = true
	}
	r.Topics = slices.Collect(maps.Keys(topics))
	for _, l := range b.node.brokerListeners() {
		r.Endpoints = append(r.Endpoints,
			metadata.Endpoint{Listener: l.Name, Host: l.AdvertisedHost, Port: int32(l.AdvertisedPort)})
		if l.Name == b.node.Config.InterBrokerListener {
			r.InterBroker = l.advertised()
		}
	}
	return r
}

// close stops everything that writes to the logs, and then syncs and closes them.
func (b *broker) close(how stopMode) error {
	if b.Verifier != nil {
		b.Verifier.Close() // first, since a connection may be waiting for it
		b.markerSender.Close()
	}
	for _, s := range b.servers {
		b.closeUnlessStalled(s.Close)
	}
	if b.Logs == nil {
		return nil
	}
	if b.stopApplying != nil {
		b.stopApplying()
		b.applying.Wait()
		b.Replicas.OnChange(func([]*replica.Partition) {})
		b.closeUnlessStalled(func() {
			b.Transactions.Close()
			b.markerSender.Wait()
		})
		b.closeUnlessStalled(b.Coordinator.Close)
		b.closeUnlessStalled(b.Fetchers.Close)
	}
	b.closeUnlessStalled(b.Replicas.Close)
	if how == stopAsCrash {
		b.epoch = -1
	}
	return b.Logs.Close(b.epoch)
}

// closeUnlessStalled calls closePart and waits for it, but only for a second if a log directory is stalled.
// The part's goroutines may be stuck on that disk, and the logs on the other disks must still be synced.
// The stuck goroutines end when the disk answers, and find their logs closed.
func (b *broker) closeUnlessStalled(closePart func()) {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		closePart()
	}()
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-closed:
			return
		case <-ticker.C:
			if b.Logs != nil && slices.ContainsFunc(b.Logs.Usage(), func(u store.DirUsage) bool { return u.Stalled }) {
				return
			}
		}
	}
}
