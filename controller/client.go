package controller

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/time/rate"

	"github.com/ottla-dev/ottla/controller/internal/quorum"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/wait"
)

// maxHandoverTasks is how many tasks may wait for the broker to apply the metadata. Further ones are
// dropped, and the controller sends them again.
const maxHandoverTasks = 16

// A Client is a broker's connection to the active controller. It registers the broker, sends its
// heartbeats and makes its requests, all under the broker epoch of this process. In Kafka,
// BrokerLifecycleManager and AlterPartitionManager do this.
//
// The broker calls it in this order:
//
//  1. [Client.Register], once.
//  2. [Client.Applied] after each image that it has applied. The controller unfences the broker only
//     then.
//  3. The requests, such as [Client.AlterPartition] and [Client.Resign], at any time. Those made early
//     wait for the registration.
//  4. For a controlled shutdown, [Client.HandOverAll] and then [Client.Leave].
//
// A Client finds the controller through its [Node], and stops with it. It repeats a request through
// elections and broken connections until the request is answered or its context ends. It is safe for
// concurrent use.
type Client struct {
	node    *Node
	self    watched[BrokerProcess] // its epoch is zero until the broker has registered
	applied watched[uint64]        // the index of the newest image that the broker has applied
	pending watched[pendingAnswers]
	fenced  atomic.Bool // from the last heartbeat reply

	handovers chan *handoverTask

	mu          sync.Mutex // guards the fields below
	lastContact time.Time
	probing     map[int32]bool // the suspects that it is probing for the controller
}

// NewClient returns the client for the broker on node. The client does nothing until Register is called.
func NewClient(node *Node) *Client {
	return &Client{node: node, probing: map[int32]bool{}, handovers: make(chan *handoverTask, maxHandoverTasks)}
}

// Register registers this process's broker, which starts fenced. It returns the broker epoch, which is
// the Raft index of the registration. It tries until ctx ends. From then on the client sends heartbeats.
// Register may be called only once.
func (c *Client) Register(ctx context.Context, r Registration) (brokerEpoch int64, err error) {
	n := c.node
	brokerEpoch, err = c.register(ctx, registerBrokerCall{
		Broker: metadata.Broker{
			ID: n.cfg.NodeID, Rack: n.cfg.Rack, Endpoints: r.Endpoints, InterBroker: r.InterBroker,
			Directories: r.Directories, Levels: n.opts.levels,
			Incarnation: n.opts.Random.Fork("incarnation").UUID(),
		},
		PreviousEpoch: r.PreviousEpoch, HasData: n.opts.HasData, Topics: r.Topics,
	}, r.OnNewDirectory)
	if err != nil {
		return 0, err
	}
	c.noteContact()
	c.self.set(BrokerProcess{ID: n.cfg.NodeID, BrokerEpoch: brokerEpoch})
	n.spawn(c.sendHeartbeats)
	n.spawn(func() { c.sendUpdates(r.LogEnd) })
	n.spawn(func() { c.deliverHandovers(r.HandOver) })
	return brokerEpoch, nil
}

// register repeats the call while the controller says that an earlier process with this node id is still
// unfenced, or that the call names an outdated registration. Any other refusal stops the node.
func (c *Client) register(
	ctx context.Context, call registerBrokerCall, onNewDirectory func(*metadata.Image) error,
) (int64, error) {
	n := c.node
	ctx, cancel := n.untilStopped(ctx)
	defer cancel()
	if _, err := n.quorum.Await(ctx, quorum.View.HasLeader); err != nil {
		return 0, context.Cause(ctx)
	}
	began, warning := time.Now(), rate.Sometimes{Interval: 10 * time.Second}
	pause := wait.Backoff{First: time.Millisecond, Max: 200 * time.Millisecond}
	for {
		// This node's image may lack the previous registration. The controller then refuses the call, and
		// a later try has a newer image.
		image, err := c.checkDirectories(ctx, call, onNewDirectory)
		if err != nil {
			return 0, err
		}
		if old := image.Broker(n.cfg.NodeID); old != nil {
			call.Replaces = old.Epoch
		}
		reply, err := forward(ctx, n, callTimeout, call)
		switch {
		case err == nil:
			return reply.BrokerEpoch, nil
		case ctx.Err() != nil:
			return 0, context.Cause(ctx)
		case !errors.Is(err, kerr.StaleBrokerEpoch) && !errors.Is(err, kerr.DuplicateBrokerRegistration):
			err = fmt.Errorf("the controller refused this broker: %w", err)
			n.fail(err)
			return 0, err
		case time.Since(began) > time.Second:
			warning.Do(func() {
				n.log.Warn("waiting to register: is another process running with this node.id?", "err", err)
			})
		}
		pause.Sleep(ctx)
	}
}

// checkDirectories calls onNewDirectory if the broker has logs, and a directory that its previous
// registration lacks. It returns the image on which it based that decision.
func (c *Client) checkDirectories(
	ctx context.Context, call registerBrokerCall, onNewDirectory func(*metadata.Image) error,
) (*metadata.Image, error) {
	image := c.node.image()
	if !call.bringsNewDirectory(image) {
		return image, nil
	}
	image, err := c.node.currentImage(ctx)
	if err == nil && call.bringsNewDirectory(image) {
		err = onNewDirectory(image)
	}
	return image, err
}

// Applied tells the controller that the broker has applied the image at index. The controller unfences
// the broker once index includes its registration. It fences a broker that stays behind, without
// advancing, for the session timeout.
func (c *Client) Applied(index uint64) {
	c.applied.update(func(applied *uint64) { *applied = max(*applied, index) })
}

// LastContact returns when the broker last heard from the active controller. While the node's metadata is
// stale, replies do not count, and the result is no later than when the node fell behind.
func (c *Client) LastContact() time.Time {
	v := c.node.quorum.View()
	if v.Leading {
		return time.Now()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if current := time.Now().Add(-v.Stale()); current.Before(c.lastContact) {
		return current
	}
	return c.lastContact
}

// Deposed reports whether the controller has fenced the broker while the broker's metadata is too stale
// to show it. The partitions that the broker believes it leads then have other leaders, if they have
// other replicas.
func (c *Client) Deposed() bool { return c.fenced.Load() && c.node.quorum.View().Stale() > 0 }

func (c *Client) noteContact() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastContact = time.Now()
}

// request makes the call that build returns for this broker. It waits for Register to finish, because the
// broker may see its registration in an image, and act on it, before Register returns.
func request[Call call[Reply], Reply any](
	ctx context.Context, c *Client, build func(self BrokerProcess) Call,
) (reply Reply, err error) {
	ctx, cancel := c.node.untilStopped(ctx)
	defer cancel()
	self, err := c.self.await(ctx, func(m BrokerProcess) bool { return m.BrokerEpoch != 0 })
	if err != nil {
		return reply, err
	}
	return forward(ctx, c.node, callTimeout, build(self))
}

// AlterPartition proposes new ISRs, as Kafka's request of that name does. It returns nil or a *kerr.Error
// for each change. Unlike Kafka's response, the reply does not carry the new state: that arrives in an
// image.
//
// The call is repeated until it is answered. So a change that is refused for a stale partition epoch may
// be one that an earlier try has applied.
func (c *Client) AlterPartition(ctx context.Context, changes []ISRChange) ([]error, error) {
	reply, err := request(ctx, c, func(self BrokerProcess) alterPartitionCall { return alterPartitionCall{self, changes} })
	if err != nil {
		return nil, err
	}
	if len(reply.Codes) != len(changes) {
		return nil, errors.New("the controller did not answer every change of in-sync replicas")
	}
	results := make([]error, len(reply.Codes))
	for i, code := range reply.Codes {
		results[i] = kerr.ErrorForCode(code)
	}
	return results, nil
}

// Resign reports replicas of this broker whose logs are damaged. In one commit, the controller takes them
// out of the leadership, the ISR and the ELR, and lists them as offline. Every image from the returned
// index on shows the outcome.
func (c *Client) Resign(ctx context.Context, partitions []PartitionID) (index uint64, err error) {
	reply, err := request(ctx, c, func(self BrokerProcess) resignCall {
		return resignCall{From: self, Partitions: partitions, Damaged: true}
	})
	return reply.Index, err
}

// Withdraw reports replicas of this broker whose logs are intact, but that cannot serve, for example
// because their disk is stalled. In one commit, the controller takes them out of the leadership and the
// ISR. Every image from the returned index on shows the outcome.
//
// A leader stays if no other replica can lead. If that leaves nothing to change, the error is
// ELIGIBLE_LEADERS_NOT_AVAILABLE.
func (c *Client) Withdraw(ctx context.Context, partitions []PartitionID) (index uint64, err error) {
	reply, err := request(ctx, c, func(self BrokerProcess) resignCall {
		return resignCall{From: self, Partitions: partitions}
	})
	return reply.Index, err
}

// Reinstate reports that offline replicas of this broker work again, so that they can be elected. It has
// no effect on a partition that has a leader: there the replica comes back by rejoining the ISR. Every
// image from the returned index on shows the outcome.
func (c *Client) Reinstate(ctx context.Context, partitions []PartitionID) (index uint64, err error) {
	reply, err := request(ctx, c, func(self BrokerProcess) reinstateCall { return reinstateCall{self, partitions} })
	return reply.Index, err
}

// AllocateProducerIDs returns a block of producer ids. The metadata has recorded it, so no other broker
// gets the same ids.
func (c *Client) AllocateProducerIDs(ctx context.Context) (first int64, count int32, err error) {
	block, err := request(ctx, c, func(self BrokerProcess) producerIDsCall { return producerIDsCall{self} })
	return block.First, block.Count, err
}
