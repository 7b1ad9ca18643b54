// Package server accepts connections, cuts their bytes into frames and writes the replies in
// request order. What a frame means is the business of a [Session].
//
// One goroutine per connection reads into a pooled buffer and handles every whole frame in it
// inline, then writes the replies at once. A request that has to wait moves to a second goroutine,
// so that the first still notices a disconnect and can append further produces meanwhile.
// What all connections hold in memory is bounded by one [Budget].
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/ottla-dev/ottla/internal/wait"
)

// A Session serves the requests of one connection.
type Session interface {
	// Handle serves one frame, which is valid only during the call. It writes the reply to out,
	// or returns a Wait that will. An error closes the connection.
	Handle(frame []byte, out *Output) (Wait, error)
	// Pause says that the next frame may be a while. It comes on the goroutine that calls Handle.
	Pause()
}

// A Wait finishes a request whose reply is not ready. It must call [Output.Flush] before it blocks.
// It is always run, even when ctx has ended because the connection is gone.
type Wait func(ctx context.Context, out *Output) error

// Options configure a Server.
type Options struct {
	Logger *slog.Logger
	// Open starts the session of a new connection. An error closes the connection.
	Open func(Client) (Session, error)
	// Ready is closed once requests can be served. Until then connections are turned away, so
	// that clients try another broker instead of hanging.
	Ready <-chan struct{}
	// Admit, if set, rules on each new connection without blocking. The connection is served after
	// delay, and release, which may be nil, is called when it has ended.
	Admit func(net.Addr) (delay time.Duration, release func(), err error)

	Budget        *Budget
	Quorum        bool // the listener draws on the budget's reserve
	MaxFrameBytes int
	IdleTimeout   time.Duration
	// UnsentBytes, if above 0, bounds what the kernel queues for a client that is not ready for it.
	UnsentBytes int

	TLS *tls.Config // nil for plain TCP
	// LoginFrameBytes, if not 0, bounds the frames of a connection until [Client.LoggedIn], which
	// must come soon.
	LoginFrameBytes int
}

// readyGrace covers the moment in which other brokers know that this one serves before it does.
const readyGrace = 200 * time.Millisecond

// A Server serves one listener.
type Server struct {
	opts     Options
	listener net.Listener
	ctx      context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup

	connections   atomic.Int64
	sendfileBytes atomic.Int64
	warnings      rate.Sometimes
}

// New returns a Server that owns listener.
func New(listener net.Listener, opts Options) *Server {
	s := &Server{opts: opts, listener: listener, warnings: rate.Sometimes{Interval: time.Second}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Start serves in the background until Close.
func (s *Server) Start() { s.running.Go(s.accept) }

// Close drops the listener and every connection, and waits for their requests to end.
func (s *Server) Close() {
	s.cancel()
	s.listener.Close()
	s.running.Wait()
}

// Connections is the number of open connections.
func (s *Server) Connections() int64 { return s.connections.Load() }

// SendfileBytes counts the record bytes that the kernel sent straight from files.
func (s *Server) SendfileBytes() int64 { return s.sendfileBytes.Load() }

func (s *Server) accept() {
	for {
		socket, err := s.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // out of descriptors, most likely, which passes
			s.warn("cannot accept a connection", "err", err)
			if !wait.Sleep(s.ctx, 50*time.Millisecond) {
				return
			}
		default:
			s.admit(socket)
		}
	}
}

func (s *Server) admit(socket net.Conn) {
	var delay time.Duration
	var release func()
	if s.opts.Admit != nil {
		var err error
		delay, release, err = s.opts.Admit(socket.RemoteAddr())
		if err != nil {
			s.warn("refused a connection", "client", socket.RemoteAddr(), "reason", err)
			socket.Close()
			return
		}
	}
	s.connections.Add(1)
	s.running.Go(func() {
		if release != nil {
			defer release()
		}
		s.serve(socket, delay)
	})
}

func (s *Server) serve(socket net.Conn, delay time.Duration) {
	defer s.connections.Add(-1)
	defer socket.Close()
	wait.Sleep(s.ctx, delay)
	select {
	case <-s.opts.Ready:
		newConn(s, socket).run()
	case <-time.After(readyGrace):
	case <-s.ctx.Done():
	}
}

// warn logs at most once a second, so that a misbehaving client cannot flood the log.
func (s *Server) warn(message string, attributes ...any) {
	s.warnings.Do(func() { s.opts.Logger.Warn(message, attributes...) })
}
