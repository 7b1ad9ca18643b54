package transaction

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/metacache"
	"github.com/ottla-dev/ottla/broker/internal/peer"
)

const (
	// maxConnections bounds a channel's connections to one broker. Each carries one request at a time, so
	// several keep a slow partition from holding up the rest.
	maxConnections = 8
	// No further item is added to a request that has maxItems items or maxPartitions partitions.
	maxItems      = 256
	maxPartitions = 4096

	// requestTimeout is longer than the other broker waits for its replicas.
	requestTimeout = 10 * time.Second
	// connectionIdle is how long a connection stays open without work.
	connectionIdle = 30 * time.Second
)

var errUnreachable = errors.New("the broker is not serving")

// A channel sends items of type Q to other brokers, and returns an answer of type A for each. The items are
// markers or verifications.
//
// Each caller blocks in deliver until a connection takes its item. There is no other queue, so the number
// of callers bounds what waits. When a connection becomes free, it sends the items that wait for its broker
// together in one request. A channel never retries: that is left to the caller, which may have to choose
// another broker.
type channel[Q, A any] struct {
	metadata *metacache.Cache
	dialer   peer.Dialer
	exchange func(send sender, items []Q) ([]A, error)

	ctx     context.Context // ends when the channel closes
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex
	routes map[int32]*route[Q, A] // nil once closed
}

// A sender makes one request.
type sender func(kmsg.Request) (kmsg.Response, error)

// A route holds the connections to one broker. It ends, and fails their requests, when that broker is
// fenced or restarts.
type route[Q, A any] struct {
	address     string
	ctx         context.Context
	waiting     chan *queued[Q, A] // unbuffered
	connections chan struct{}      // holds a token for each connection
}

type queued[Q, A any] struct {
	item       Q
	partitions int
	answer     A
	done       chan error // buffered, so that sending the one result never blocks
}

func newChannel[Q, A any](
	metadata *metacache.Cache, dialer peer.Dialer, exchange func(sender, []Q) ([]A, error),
) *channel[Q, A] {
	c := &channel[Q, A]{
		metadata: metadata, dialer: dialer, exchange: exchange, routes: map[int32]*route[Q, A]{},
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// close fails every delivery, now and later, and waits for the channel's goroutines.
func (c *channel[Q, A]) close() {
	c.cancel()
	c.mu.Lock()
	c.routes = nil
	c.mu.Unlock()
	c.running.Wait()
}

// deliver sends item to a broker and returns the answer. After an error the item may have arrived, or may
// still arrive.
func (c *channel[Q, A]) deliver(ctx context.Context, broker int32, item Q, partitions int) (A, error) {
	var none A
	p := &queued[Q, A]{item: item, partitions: partitions, done: make(chan error, 1)}
	if err := c.enqueue(ctx, broker, p); err != nil {
		return none, err
	}
	select {
	case err := <-p.done:
		return p.answer, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// enqueue gives p to an idle connection if there is one. Otherwise it opens a new connection, or at the
// limit waits for one to become free.
func (c *channel[Q, A]) enqueue(ctx context.Context, broker int32, p *queued[Q, A]) error {
	r := c.routeTo(broker)
	if r == nil {
		return errUnreachable
	}
	select {
	case r.waiting <- p:
		return nil
	default:
	}
	select {
	case r.waiting <- p:
		return nil
	case r.connections <- struct{}{}:
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.routes == nil {
			return errUnreachable
		}
		c.running.Go(func() { c.runConnection(r, p) })
		return nil
	case <-r.ctx.Done():
		return errUnreachable
	case <-ctx.Done():
		return ctx.Err()
	}
}

// addressOf returns "" for a broker that does not serve.
func (c *channel[Q, A]) addressOf(id int32) (address string, epoch int64) {
	broker := c.metadata.Image().Broker(id)
	if broker == nil || broker.Fenced {
		return "", 0
	}
	return broker.InterBroker, broker.Epoch
}

// routeTo returns nil if the broker does not serve.
func (c *channel[Q, A]) routeTo(broker int32) *route[Q, A] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := c.routes[broker]; r != nil {
		return r
	}
	address, epoch := c.addressOf(broker)
	if address == "" || c.routes == nil {
		return nil
	}
	ctx, cancel := context.WithCancel(c.ctx)
	r := &route[Q, A]{
		address: address, ctx: ctx, waiting: make(chan *queued[Q, A]), connections: make(chan struct{}, maxConnections),
	}
	c.routes[broker] = r
	// End the route as soon as the broker is fenced. If it hangs, that is long before a request times out.
	c.running.Go(func() {
		defer cancel()
		c.awaitFencedOrRestarted(broker, epoch)
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.routes, broker)
	})
	return r
}

// awaitFencedOrRestarted returns when the broker is fenced or has restarted, or the channel closes.
func (c *channel[Q, A]) awaitFencedOrRestarted(broker int32, epoch int64) {
	for c.ctx.Err() == nil {
		changed := c.metadata.Next()
		if address, current := c.addressOf(broker); address == "" || current != epoch {
			return
		}
		select {
		case <-changed:
		case <-c.ctx.Done():
		}
	}
}

// runConnection sends requests on one connection until it fails or has been idle for too long.
func (c *channel[Q, A]) runConnection(r *route[Q, A], first *queued[Q, A]) {
	defer func() { <-r.connections }()
	ctx, cancel := context.WithTimeout(r.ctx, requestTimeout)
	conn, err := c.dialer.Dial(ctx, r.address)
	cancel()
	if err != nil {
		first.done <- err
		return
	}
	defer conn.Close()
	idle := time.NewTimer(connectionIdle)
	defer idle.Stop()
	for {
		if err := c.sendBatch(r.ctx, conn, r.gather(first)); err != nil {
			return
		}
		idle.Reset(connectionIdle)
		select {
		case first = <-r.waiting:
		case <-idle.C:
			return
		case <-r.ctx.Done():
			return
		}
	}
}

// gather returns first, and the items that are waiting.
func (r *route[Q, A]) gather(first *queued[Q, A]) []*queued[Q, A] {
	batch := []*queued[Q, A]{first}
	for partitions := first.partitions; len(batch) < maxItems && partitions < maxPartitions; {
		select {
		case p := <-r.waiting:
			batch, partitions = append(batch, p), partitions+p.partitions
		default:
			return batch
		}
	}
	return batch
}

func (c *channel[Q, A]) sendBatch(ctx context.Context, conn *peer.Conn, batch []*queued[Q, A]) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	items := make([]Q, len(batch))
	for i, p := range batch {
		items[i] = p.item
	}
	answers, err := c.exchange(func(req kmsg.Request) (kmsg.Response, error) {
		return conn.Request(ctx, req)
	}, items)
	if err == nil && len(answers) != len(items) {
		err = fmt.Errorf("the broker answered %d of %d transactions", len(answers), len(items))
	}
	for i, p := range batch {
		if err == nil {
			p.answer = answers[i]
		}
		p.done <- err
	}
	return err
}
