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

// maxHandoverTasks is how many may wait for the broker to act on the metadata. Later ones are dropped.
const maxHandoverTasks = 16

// A Client is a broker's side of its dealings with the active controller: it registers the broker,
// sends its heartbeats and makes its requests, each under the broker epoch of this process.
//
// It finds the controller through its [Node], and stops with it. A request is repeated through
// elections and broken connections until it is answered or its context ends. A Client is safe for
// concurrent use.
type Client struct {
	node    *Node
	self    watched[Member] // its epoch is zero until the broker has registered
	applied watched[uint64]
	inbox   watched[inbox]
	fenced  atomic.Bool // as the controller last said

	handovers chan *handoverTask

	mu          sync.Mutex // guards the fields below
	lastContact time.Time
	probing     map[int32]bool // the suspects that it is probing as a witness
}

// NewClient returns the client of the broker on node, which does nothing until Register.
func NewClient(node *Node) *Client {
	return &Client{node: node, probing: map[int32]bool{}, handovers: make(chan *handoverTask, maxHandoverTasks)}
}

// Register enters this process's broker in the metadata, fenced, and returns its broker epoch,
// which is the index of that entry. It tries until ctx ends. From then on the client sends
// heartbeats. It may be called once.
func (c *Client) Register(ctx context.Context, r Registration) (brokerEpoch int64, err error) {
	n := c.node
	brokerEpoch, err = c.register(ctx, registerBrokerCall{
		Broker: metadata.Broker{
			ID: n.cfg.NodeID, Rack: n.cfg.Rack, Endpoints: r.Endpoints, InterBroker: r.InterBroker,
			Directories: r.Directories, Levels: n.opts.levels,
			Incarnation: n.opts.Random.Fork("incarnation").UUID(),
		},
		LastStop: r.LastStop, HasData: n.opts.HasData, Topics: r.Topics,
	}, r.OnNewDirectory)
	if err != nil {
		return 0, err
	}
	c.noteContact()
	c.self.set(Member{ID: n.cfg.NodeID, BrokerEpoch: brokerEpoch})
	n.spawn(c.sendHeartbeats)
	n.spawn(func() { c.sendReports(r.LogEnd) })
	n.spawn(func() { c.passOnHandovers(r.HandOver) })
	return brokerEpoch, nil
}

// register waits for an earlier process with this node id to be fenced. Any other refusal stops
// the node.
func (c *Client) register(
	ctx context.Context, call registerBrokerCall, onNewDirectory func(*metadata.Image) error,
) (int64, error) {
	n := c.node
	ctx, cancel := n.bind(ctx)
	defer cancel()
	if _, err := n.quorum.Await(ctx, quorum.View.HasLeader); err != nil {
		return 0, context.Cause(ctx)
	}
	began, warning := time.Now(), rate.Sometimes{Interval: 10 * time.Second}
	pause := wait.Backoff{First: time.Millisecond, Max: 200 * time.Millisecond}
	for {
		// If the image lacks the last registration, the controller refuses the call.
		image, err := c.checkDirectories(ctx, call, onNewDirectory)
		if err != nil {
			return 0, err
		}
		if old := image.Broker(n.cfg.NodeID); old != nil {
			call.Replaces = old.Epoch
		}
		reply, err := forward(ctx, n, callPatience, call)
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

// checkDirectories calls onNewDirectory if that is due, and returns the image that it went by.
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

// Applied says that the broker has acted on the image at index. It is unfenced once that covers
// its registration, and fenced if it stays behind for the session timeout without advancing.
func (c *Client) Applied(index uint64) {
	c.applied.update(func(applied *uint64) { *applied = max(*applied, index) })
}

// LastContact is when the broker was last in touch with the active controller. An answer counts
// only if the controller's decisions reach the broker too.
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

// Deposed reports that the controller has fenced the broker while its metadata is stale. The
// partitions that it believes it leads then have other leaders, if they have other replicas.
func (c *Client) Deposed() bool { return c.fenced.Load() && c.node.quorum.View().Stale() > 0 }

func (c *Client) noteContact() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastContact = time.Now()
}

// request makes the call that build returns for this broker. It waits for Register, since the
// broker may see its registration in an image first.
func request[Call call[Reply], Reply any](
	ctx context.Context, c *Client, build func(self Member) Call,
) (reply Reply, err error) {
	ctx, cancel := c.node.bind(ctx)
	defer cancel()
	self, err := c.self.await(ctx, func(m Member) bool { return m.BrokerEpoch != 0 })
	if err != nil {
		return reply, err
	}
	return forward(ctx, c.node, callPatience, build(self))
}

// ChangeISR proposes new in-sync replicas, and returns nil or a *kerr.Error for each change. The
// new state arrives in an image. The call is repeated until it is answered, so a change that is
// refused for its partition epoch may be one that an earlier try has applied.
func (c *Client) ChangeISR(ctx context.Context, changes []ISRChange) ([]error, error) {
	reply, err := request(ctx, c, func(self Member) changeISRCall { return changeISRCall{self, changes} })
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

// Resign takes this broker's damaged replicas out of the leadership, the ISR and the eligible
// replicas, in one commit. Every image from the returned index on shows the outcome.
func (c *Client) Resign(ctx context.Context, partitions []PartitionID) (index uint64, err error) {
	reply, err := request(ctx, c, func(self Member) resignCall {
		return resignCall{From: self, Partitions: partitions, Damaged: true}
	})
	return reply.Index, err
}

// Withdraw takes replicas that are whole but cannot serve out of the leadership and the ISR, in one
// commit. A leader stays if no other replica can lead. If then nothing changes, the error is
// ELIGIBLE_LEADERS_NOT_AVAILABLE. Every image from the returned index on shows the outcome.
func (c *Client) Withdraw(ctx context.Context, partitions []PartitionID) (index uint64, err error) {
	reply, err := request(ctx, c, func(self Member) resignCall {
		return resignCall{From: self, Partitions: partitions}
	})
	return reply.Index, err
}

// Reinstate makes replicas that resigned candidates again, where there is no leader. Every image
// from the returned index on shows the outcome.
func (c *Client) Reinstate(ctx context.Context, partitions []PartitionID) (index uint64, err error) {
	reply, err := request(ctx, c, func(self Member) reinstateCall { return reinstateCall{self, partitions} })
	return reply.Index, err
}

// AllocateProducerIDs returns a block of producer ids that is committed as given out.
func (c *Client) AllocateProducerIDs(ctx context.Context) (first int64, count int32, err error) {
	block, err := request(ctx, c, func(self Member) producerIDsCall { return producerIDsCall{self} })
	return block.First, block.Count, err
}
