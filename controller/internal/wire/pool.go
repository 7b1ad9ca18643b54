package wire

import (
	"context"
	"sync"

	"github.com/ottla-dev/ottla/internal/format"
)

// A Conn is a connection to another node. It takes one call at a time, returns when the call's context
// ends, and cannot be used after an error.
type Conn interface {
	// Call delivers request to the other node's controller listener and returns the reply.
	Call(ctx context.Context, request []byte) ([]byte, error)
	// Ping makes a round trip to any listener.
	Ping(ctx context.Context) error
	Close() error
}

// A Dialer connects to host:port. Where nothing listens its error matches syscall.ECONNREFUSED.
type Dialer func(ctx context.Context, address string) (Conn, error)

const maxIdlePerAddress = 6

// A Pool keeps idle connections to other nodes. Each call has a connection to itself, so no call queues
// behind another. It is safe for concurrent use.
type Pool struct {
	dial Dialer

	mu      sync.Mutex
	idle    map[string][]Conn // nil once closed
	traffic Traffic
	level   format.Level // the highest that the cluster is known to have reached
}

// Traffic counts the calls that a Pool has finished, and their bytes without the framing.
type Traffic struct{ Requests, Responses, BytesOut, BytesIn int64 }

// Traffic returns the counts so far.
func (p *Pool) Traffic() Traffic {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.traffic
}

// NewPool returns a pool without connections.
func NewPool(dial Dialer) *Pool {
	return &Pool{dial: dial, idle: map[string][]Conn{}}
}

// call makes one call. If it fails on a reused connection, call dials and tries again at once, so a call
// to a dead process ends with a refused connection. The first try may have been served too.
func (p *Pool) call(ctx context.Context, address string, request []byte) ([]byte, error) {
	if conn := p.take(address); conn != nil {
		if reply, err := p.use(ctx, address, conn, request); err == nil || ctx.Err() != nil {
			return reply, err
		}
	}
	conn, err := p.dial(ctx, address)
	if err != nil {
		return nil, err
	}
	return p.use(ctx, address, conn, request)
}

func (p *Pool) use(ctx context.Context, address string, conn Conn, request []byte) ([]byte, error) {
	reply, err := conn.Call(ctx, request)
	var toClose []Conn
	p.mu.Lock()
	p.traffic.Requests++
	p.traffic.BytesOut += int64(len(request))
	if err == nil {
		p.traffic.Responses++
		p.traffic.BytesIn += int64(len(reply))
	}
	switch {
	case err != nil: // whatever broke this connection has probably broken the others
		toClose = append(p.idle[address], conn)
		delete(p.idle, address)
	case p.idle == nil, len(p.idle[address]) == maxIdlePerAddress:
		toClose = []Conn{conn}
	default:
		p.idle[address] = append(p.idle[address], conn)
	}
	p.mu.Unlock()
	closeAll(toClose)
	return reply, err
}

func (p *Pool) take(address string) Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	conns := p.idle[address]
	if len(conns) == 0 {
		return nil
	}
	p.idle[address] = conns[:len(conns)-1]
	return conns[len(conns)-1]
}

// Close closes the idle connections. Those in use close when their calls return.
func (p *Pool) Close() {
	p.mu.Lock()
	idle := p.idle
	p.idle = nil
	p.mu.Unlock()
	for _, conns := range idle {
		closeAll(conns)
	}
}

func closeAll(conns []Conn) {
	for _, conn := range conns {
		_ = conn.Close() // nothing is in flight on it
	}
}
