// Package memnet is a TCP network in memory, for clusters that run under testing/synctest.
//
// It fails as TCP does. Bytes are never lost or reordered within a connection: a network partition only
// holds them back. The kernel closes a killed process's connections and refuses new ones, but a machine
// without power does not answer at all.
//
// Make a [Network] with [New], and a [Process] for each program with [Network.Start]. A program listens
// and dials through its Process. Faults of links are methods of the Network, and faults of programs and
// machines are methods of the Process.
package memnet

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	// Each hop takes between one and two times baseLatency, so messages on different connections overtake
	// each other.
	baseLatency = 200 * time.Microsecond
	// keepAlive is when an idle connection finds out that its peer has rebooted.
	keepAlive = 15 * time.Second
	// connectTimeout is when the kernel gives up on a dial that gets no answer.
	connectTimeout = 2 * time.Minute
	// window is how many unread bytes a connection holds before its writer blocks.
	window = 256 << 10

	firstEphemeralPort = 32768
)

// A Network joins machines, which are named by their IP addresses.
type Network struct {
	mu       sync.Mutex // protects everything reachable from here
	changed  *sync.Cond // for dials and accepts; each pipe has its own
	random   *rand.Rand
	machines map[netip.Addr]*machine
	links    map[[2]netip.Addr]*link
	conns    []*conn // those that their owner has not closed, oldest first
}

type machine struct {
	powered   bool
	listeners map[uint16]*listener
	lastPort  uint16
}

// A link is one direction between two machines.
type link struct {
	delay     time.Duration
	blockedAt time.Time // zero while it is open
}

// New returns a network with no machines. The seed decides the latencies.
func New(seed uint64) *Network {
	n := &Network{
		random:   rand.New(rand.NewPCG(seed, 0)),
		machines: map[netip.Addr]*machine{},
		links:    map[[2]netip.Addr]*link{},
	}
	n.changed = sync.NewCond(&n.mu)
	return n
}

// Block holds back all that is sent in one direction between two machines, until Unblock. A dial needs
// both directions.
func (n *Network) Block(from, to netip.Addr) {
	n.change(func() {
		if l := n.link(from, to); l.blockedAt.IsZero() {
			l.blockedAt = time.Now()
		}
	})
}

// Unblock delivers what Block held back.
func (n *Network) Unblock(from, to netip.Addr) {
	n.change(func() { n.link(from, to).blockedAt = time.Time{} })
}

// Delay sets the extra latency of one direction between two machines, for what is sent from now on.
func (n *Network) Delay(from, to netip.Addr, delay time.Duration) {
	n.change(func() { n.link(from, to).delay = delay })
}

// Reset breaks a machine's connections at both ends, as a restarted proxy or firewall would.
func (n *Network) Reset(ip netip.Addr) {
	n.change(func() {
		for _, c := range n.conns {
			if c.local.Addr() == ip || c.remote.Addr() == ip {
				c.in.dropInFlight()
				c.in.finish(syscall.ECONNRESET, time.Now())
			}
		}
	})
}

// Connected reports whether any process has yet to close a connection with a machine.
func (n *Network) Connected(ip netip.Addr) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.ContainsFunc(n.conns, func(c *conn) bool { return c.remote.Addr() == ip })
}

// change calls apply under the lock, and then wakes every waiter.
func (n *Network) change(apply func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	before := slices.Clone(n.conns)
	apply()
	n.changed.Broadcast()
	for _, c := range before {
		c.in.changed.Broadcast()
		c.out.changed.Broadcast()
	}
}

func (n *Network) link(from, to netip.Addr) *link {
	key := [2]netip.Addr{from, to}
	if n.links[key] == nil {
		n.links[key] = new(link)
	}
	return n.links[key]
}

// arrival is when something sent now reaches the other end of an open link.
func (n *Network) arrival(l *link) time.Time {
	return time.Now().Add(l.delay + baseLatency + time.Duration(n.random.Int64N(int64(baseLatency))))
}

// waitUntil is cond.Wait that also returns at the earliest of the times still to come.
func waitUntil(cond *sync.Cond, times ...time.Time) {
	var soonest time.Duration
	for _, t := range times {
		if d := time.Until(t); d > 0 && (soonest == 0 || d < soonest) {
			soonest = d
		}
	}
	if soonest > 0 {
		timer := time.AfterFunc(soonest, func() { broadcast(cond) })
		defer timer.Stop()
	}
	cond.Wait()
}

// broadcast takes the lock first, so that the signal cannot fall between a waiter's check and its Wait.
func broadcast(cond *sync.Cond) {
	cond.L.Lock()
	defer cond.L.Unlock()
	cond.Broadcast()
}

func passed(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }

// A Process is one program's access to the network.
type Process struct {
	network      *Network
	machine      *machine
	ip           netip.Addr
	paused, dead bool
}

// Start starts a process, after booting its machine if that is off.
func (n *Network) Start(ip netip.Addr) *Process {
	p := &Process{network: n, ip: ip}
	n.change(func() {
		if n.machines[ip] == nil {
			n.machines[ip] = &machine{listeners: map[uint16]*listener{}, lastPort: firstEphemeralPort}
		}
		p.machine = n.machines[ip]
		p.machine.powered = true
		for _, c := range n.conns {
			if c.remote.Addr() != ip || !c.peer.closed {
				continue
			}
			// The new kernel answers a retransmission, or a keep-alive, with a reset.
			at := n.arrival(c.in.link)
			if c.out.size == 0 {
				at = at.Add(keepAlive)
			}
			c.in.finish(syscall.ECONNRESET, at)
		}
	})
	return p
}

// Pause is SIGSTOP: the process's calls wait, while its kernel still accepts and buffers.
func (p *Process) Pause() { p.network.change(func() { p.paused = true }) }

// Resume ends a Pause.
func (p *Process) Resume() { p.network.change(func() { p.paused = false }) }

// Kill ends the process. Its peers read what it had sent and then the end of the stream.
func (p *Process) Kill() { p.network.change(p.kill) }

// PowerOff ends the process and silences its machine until the next Start.
func (p *Process) PowerOff() {
	p.network.change(func() {
		p.machine.powered = false
		for _, c := range p.network.conns {
			if c.remote.Addr() == p.ip {
				c.in.dropInFlight()
			}
		}
		p.kill()
	})
}

func (p *Process) kill() {
	p.dead, p.paused = true, false
	for _, l := range p.machine.listeners {
		if l.owner == p {
			l.close()
		}
	}
	for _, c := range slices.Clone(p.network.conns) {
		if c.owner == p {
			c.close()
		}
	}
}

// Dial connects to an IP address and port. If the machine is up but nobody listens, the error
// is [syscall.ECONNREFUSED].
func (p *Process) Dial(ctx context.Context, address string) (net.Conn, error) {
	target, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	n := p.network
	defer context.AfterFunc(ctx, func() { broadcast(n.changed) })()
	n.mu.Lock()
	defer n.mu.Unlock()
	there, back := n.link(p.ip, target.Addr()), n.link(target.Addr(), p.ip)
	answered := n.arrival(there).Add(time.Until(n.arrival(back)))
	timeout := time.Now().Add(connectTimeout)
	for {
		remote := n.machines[target.Addr()]
		reachable := remote != nil && remote.powered && there.blockedAt.IsZero() && back.blockedAt.IsZero()
		switch {
		case p.dead:
			err = net.ErrClosed
		case p.paused:
		case ctx.Err() != nil:
			err = ctx.Err()
		case passed(timeout):
			err = syscall.ETIMEDOUT
		case !reachable || !passed(answered):
		case remote.listeners[target.Port()] == nil:
			err = syscall.ECONNREFUSED
		default:
			return remote.listeners[target.Port()].connect(p), nil
		}
		if err != nil {
			return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: net.TCPAddrFromAddrPort(target), Err: err}
		}
		waitUntil(n.changed, answered, timeout)
	}
}

// Listen binds a port of the process's machine. The address must give an IP address and a port.
func (p *Process) Listen(address string) (net.Listener, error) {
	requested, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	port := requested.Port()
	switch {
	case p.dead:
		err = net.ErrClosed
	case p.machine.listeners[port] != nil:
		err = syscall.EADDRINUSE
	default:
		l := &listener{owner: p, address: netip.AddrPortFrom(p.ip, port)}
		p.machine.listeners[port] = l
		return l, nil
	}
	return nil, &net.OpError{Op: "listen", Net: "tcp", Addr: net.TCPAddrFromAddrPort(requested), Err: err}
}

type listener struct {
	owner   *Process
	address netip.AddrPort
	backlog []*conn
	closed  bool
}

func (l *listener) connect(dialer *Process) *conn {
	n := l.owner.network
	dialer.machine.lastPort = max(firstEphemeralPort, dialer.machine.lastPort+1)
	from := netip.AddrPortFrom(dialer.ip, dialer.machine.lastPort)
	there := &pipe{changed: sync.NewCond(&n.mu), link: n.link(dialer.ip, l.owner.ip)}
	back := &pipe{changed: sync.NewCond(&n.mu), link: n.link(l.owner.ip, dialer.ip)}
	client := &conn{owner: dialer, local: from, remote: l.address, in: back, out: there}
	server := &conn{owner: l.owner, local: l.address, remote: from, in: there, out: back, peer: client}
	client.peer = server
	n.conns = append(n.conns, client, server)
	l.backlog = append(l.backlog, server)
	n.changed.Broadcast()
	return client
}

func (l *listener) Accept() (net.Conn, error) {
	n := l.owner.network
	n.mu.Lock()
	defer n.mu.Unlock()
	for !l.closed && (l.owner.paused || len(l.backlog) == 0) {
		n.changed.Wait()
	}
	if l.closed {
		return nil, &net.OpError{Op: "accept", Net: "tcp", Addr: l.Addr(), Err: net.ErrClosed}
	}
	c := l.backlog[0]
	l.backlog = l.backlog[1:]
	return c, nil
}

func (l *listener) Close() error {
	l.owner.network.change(l.close)
	return nil
}

func (l *listener) close() {
	if l.closed {
		return
	}
	l.closed = true
	delete(l.owner.machine.listeners, l.address.Port())
	for _, c := range l.backlog {
		c.close()
	}
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.address) }
