package harness

import (
	"bufio"
	"context"
	"encoding/binary"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Clients stands for every program that is not a node, at either end of a [Flow].
const Clients int32 = 0

// A Flow is one direction of a connection to a node of a cluster with [Options.Relayed].
type Flow struct {
	From, To   int32 // node ids, or Clients
	Controller bool  // the connection is to a controller listener
}

// An Impairment is what the network does to a Flow. The zero value does nothing.
type Impairment struct {
	// Cut holds the bytes back, and the end of the stream, as TCP does while packets are lost.
	Cut   bool
	Delay time.Duration
}

// Impair replaces the rule that says how each flow fares, for open connections too. Nil heals all.
// It has an effect only with [Options.Relayed].
func (c *Cluster) Impair(rule func(Flow) Impairment) { c.impairments.set(rule) }

// impairments holds a cluster's current rule.
type impairments struct {
	mu      sync.Mutex
	rule    func(Flow) Impairment
	changed chan struct{}
}

func (i *impairments) set(rule func(Flow) Impairment) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.changed != nil {
		close(i.changed)
	}
	i.rule, i.changed = rule, nil
}

func (i *impairments) on(flow Flow) (_ Impairment, changed <-chan struct{}) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.changed == nil {
		i.changed = make(chan struct{})
	}
	if i.rule == nil {
		return Impairment{}, i.changed
	}
	return i.rule(flow), i.changed
}

// await reports true once what was sent at the given time may be delivered.
func (i *impairments) await(ctx context.Context, flow Flow, sent time.Time) bool {
	for ctx.Err() == nil {
		impairment, changed := i.on(flow)
		var due <-chan time.Time
		if !impairment.Cut {
			wait := time.Until(sent.Add(impairment.Delay))
			if wait <= 0 {
				return true
			}
			due = time.After(wait)
		}
		select {
		case <-due:
		case <-changed:
		case <-ctx.Done():
		}
	}
	return false
}

// A proxy stands in front of one listener for the life of one process, so that a dead node refuses
// connections as it would without one.
type proxy struct {
	impairments *impairments
	node        int32
	controller  bool
	target      string
	listener    net.Listener
	stop        context.CancelFunc
	running     sync.WaitGroup
}

func (n *Node) startProxy(front, target Port, controller bool) (*proxy, error) {
	listener, err := net.Listen("tcp", front.Addr())
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	r := &proxy{
		impairments: &n.cluster.impairments, node: n.id, controller: controller,
		target: target.Addr(), listener: listener, stop: stop,
	}
	r.running.Go(func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			r.running.Go(func() { r.serve(ctx, caller) })
		}
	})
	return r, nil
}

func (r *proxy) close() {
	r.listener.Close()
	r.stop()
	r.running.Wait()
}

func (r *proxy) serve(ctx context.Context, caller net.Conn) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { caller.Close() })
	callee, err := net.Dial("tcp", r.target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { callee.Close() })
	requests := bufio.NewReader(caller)
	origin := identify(requests)
	r.running.Go(func() {
		defer hangUp()
		r.carry(ctx, Flow{origin, r.node, r.controller}, requests, callee)
	})
	r.carry(ctx, Flow{r.node, origin, r.controller}, bufio.NewReader(callee), caller)
}

// identify tells who is calling from the client id of the first request, which it leaves unread.
func identify(requests *bufio.Reader) int32 {
	const clientIDAt = 14 // after the size, key, version, correlation id and the id's own length
	header, err := requests.Peek(clientIDAt)
	if err != nil {
		return Clients
	}
	length := int16(binary.BigEndian.Uint16(header[clientIDAt-2:]))
	header, err = requests.Peek(clientIDAt + int(max(length, 0)))
	if err != nil {
		return Clients
	}
	number, isNode := strings.CutPrefix(string(header[clientIDAt:]), "ottla-node-")
	if id, err := strconv.ParseInt(number, 10, 32); isNode && err == nil {
		return int32(id)
	}
	return Clients
}

// carry copies one direction until it ends. A delay does not limit the rate, since reading goes on
// meanwhile, up to a bound.
func (r *proxy) carry(ctx context.Context, flow Flow, from *bufio.Reader, to net.Conn) {
	type chunk struct {
		bytes []byte // nil for the end of the stream
		sent  time.Time
	}
	inFlight := make(chan chunk, 256)
	r.running.Go(func() {
		buffer := make([]byte, 32<<10)
		for ended := false; !ended; {
			n, _ := from.Read(buffer)
			ended = n == 0
			select {
			case inFlight <- chunk{append([]byte(nil), buffer[:n]...), time.Now()}:
			case <-ctx.Done():
				return
			}
		}
	})
	for {
		select {
		case c := <-inFlight:
			if !r.impairments.await(ctx, flow, c.sent) || c.bytes == nil {
				return
			}
			if _, err := to.Write(c.bytes); err != nil {
				return
			}
		case <-ctx.Done():
			return
		}
	}
}

// proxyPorts are the ports that a node with proxies advertises. Its proxies listen on them.
type proxyPorts struct {
	client, controller Port
	close              func() // ends the proxies of the latest process; may be called again
}

// startProxies starts the node's proxies, in place of those of its last process.
func (n *Node) startProxies() error {
	n.proxyPorts.close()
	var proxies []*proxy
	n.proxyPorts.close = sync.OnceFunc(func() {
		for _, r := range proxies {
			r.close()
		}
	})
	for _, l := range []struct {
		front, target Port
		absentOn      Role
	}{{n.proxyPorts.client, n.client, Controller}, {n.proxyPorts.controller, n.controller, Broker}} {
		if n.role == l.absentOn {
			continue
		}
		r, err := n.startProxy(l.front, l.target, l.absentOn == Broker)
		if err != nil {
			return err
		}
		proxies = append(proxies, r)
	}
	return nil
}
