package relay

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/peer"
)

const (
	// maxLanes bounds a courier's connections to one broker. Each carries one request at a time, so
	// several keep a slow partition from holding up the rest.
	maxLanes = 8
	// maxItems and maxPartitions close a request to further items.
	maxItems      = 256
	maxPartitions = 4096

	// requestTimeout is longer than the other broker waits for its replicas.
	requestTimeout = 10 * time.Second
	// laneIdle ends a lane that has had no work.
	laneIdle = 30 * time.Second
)

var errUnreachable = errors.New("the broker is not serving")

// A courier takes items of type Q to other brokers, and brings back an A for each. Items that wait
// for the same broker share a request. The queue is the callers themselves.
type courier[Q, A any] struct {
	*Relay
	exchange func(send sender, items []Q) ([]A, error)

	mu     sync.Mutex
	routes map[int32]*route[Q, A] // nil once closed
}

// A sender makes one request.
type sender func(kmsg.Request) (kmsg.Response, error)

// A route is the way to one broker, for as long as it serves at one address.
type route[Q, A any] struct {
	address string
	ctx     context.Context
	parcels chan *parcel[Q, A] // unbuffered
	lanes   chan struct{}      // holds a token for each lane
}

type parcel[Q, A any] struct {
	item       Q
	partitions int
	answer     A
	done       chan error // has room for the one outcome
}

func newCourier[Q, A any](r *Relay, exchange func(sender, []Q) ([]A, error)) *courier[Q, A] {
	return &courier[Q, A]{Relay: r, exchange: exchange, routes: map[int32]*route[Q, A]{}}
}

func (c *courier[Q, A]) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.routes = nil
}

// deliver returns the broker's answer to item. After an error it may have arrived, or may yet.
func (c *courier[Q, A]) deliver(ctx context.Context, broker int32, item Q, partitions int) (A, error) {
	var none A
	p := &parcel[Q, A]{item: item, partitions: partitions, done: make(chan error, 1)}
	if err := c.handOver(ctx, broker, p); err != nil {
		return none, err
	}
	select {
	case err := <-p.done:
		return p.answer, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// handOver gives p to an idle lane, or else to a new one, or else to the first that becomes free.
func (c *courier[Q, A]) handOver(ctx context.Context, broker int32, p *parcel[Q, A]) error {
	r := c.routeTo(broker)
	if r == nil {
		return errUnreachable
	}
	select {
	case r.parcels <- p:
		return nil
	default:
	}
	select {
	case r.parcels <- p:
		return nil
	case r.lanes <- struct{}{}:
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.routes == nil {
			return errUnreachable
		}
		c.running.Go(func() { c.runLane(r, p) })
		return nil
	case <-r.ctx.Done():
		return errUnreachable
	case <-ctx.Done():
		return ctx.Err()
	}
}

// addressOf returns "" for a broker that does not serve.
func (r *Relay) addressOf(id int32) (address string, epoch int64) {
	broker := r.options.Metadata.Image().Broker(id)
	if broker == nil || broker.Fenced {
		return "", 0
	}
	return broker.InterBroker, broker.Epoch
}

// routeTo returns nil if the broker does not serve.
func (c *courier[Q, A]) routeTo(broker int32) *route[Q, A] {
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
		address: address, ctx: ctx, parcels: make(chan *parcel[Q, A]), lanes: make(chan struct{}, maxLanes),
	}
	c.routes[broker] = r
	// A broker that hangs is fenced long before a request to it times out.
	c.running.Go(func() {
		defer cancel()
		c.awaitDeparture(broker, epoch)
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.routes, broker)
	})
	return r
}

// awaitDeparture returns when the broker is fenced or has restarted, or the relay closes.
func (r *Relay) awaitDeparture(broker int32, epoch int64) {
	for r.ctx.Err() == nil {
		changed := r.options.Metadata.Next()
		if address, current := r.addressOf(broker); address == "" || current != epoch {
			return
		}
		select {
		case <-changed:
		case <-r.ctx.Done():
		}
	}
}

// runLane carries requests on one connection until it fails or falls idle.
func (c *courier[Q, A]) runLane(r *route[Q, A], first *parcel[Q, A]) {
	defer func() { <-r.lanes }()
	ctx, cancel := context.WithTimeout(r.ctx, requestTimeout)
	conn, err := c.options.Dialer.Dial(ctx, r.address)
	cancel()
	if err != nil {
		first.done <- err
		return
	}
	defer conn.Close()
	idle := time.NewTimer(laneIdle)
	defer idle.Stop()
	for c.carry(r.ctx, conn, r.gather(first)) == nil {
		idle.Reset(laneIdle)
		select {
		case first = <-r.parcels:
		case <-idle.C:
			return
		case <-r.ctx.Done():
			return
		}
	}
}

// gather returns first, and the parcels that are waiting.
func (r *route[Q, A]) gather(first *parcel[Q, A]) []*parcel[Q, A] {
	parcels := []*parcel[Q, A]{first}
	for partitions := first.partitions; len(parcels) < maxItems && partitions < maxPartitions; {
		select {
		case p := <-r.parcels:
			parcels, partitions = append(parcels, p), partitions+p.partitions
		default:
			return parcels
		}
	}
	return parcels
}

func (c *courier[Q, A]) carry(ctx context.Context, conn *peer.Conn, parcels []*parcel[Q, A]) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	items := make([]Q, len(parcels))
	for i, p := range parcels {
		items[i] = p.item
	}
	answers, err := c.exchange(func(req kmsg.Request) (kmsg.Response, error) { return conn.Request(ctx, req) }, items)
	if err == nil && len(answers) != len(items) {
		err = fmt.Errorf("the broker answered %d of %d transactions", len(answers), len(items))
	}
	for i, p := range parcels {
		if err == nil {
			p.answer = answers[i]
		}
		p.done <- err
	}
	return err
}
