// Package server accepts connections, splits their bytes into request frames, and writes the replies in
// request order. It is the counterpart of Kafka's SocketServer. It leaves the meaning of a frame to a
// [ConnHandler], which package api implements.
//
// Unlike Kafka, it has no request queue and no pool of handler threads. Each connection has a reader
// goroutine that calls the handler itself. A request that cannot be answered at once returns a
// [DelayedReply], which runs on a second goroutine of the connection, the replier. This takes the role of
// Kafka's purgatories. Meanwhile the reader still notices a disconnect, and can append further produces.
//
// # The path of a request
//
//  1. Server.accept, in server.go, starts a goroutine for each connection. That goroutine runs conn.run,
//     in conn.go, which does the TLS handshake and asks [Options.Open] for a handler.
//  2. conn.readLoop takes each complete frame from the input buffer (input.go) and passes it to
//     conn.handle.
//  3. conn.handle calls [ConnHandler.Handle]. The request continues in package api, in connection.Handle.
//  4. The handler appends its reply to the [Output] (output.go), or returns a DelayedReply for
//     conn.replyLoop to run. A produce that waits for its acks and a fetch that waits for records do the
//     latter.
//  5. When no complete frame is left, [Output.Flush] writes the collected replies together (sink.go). The
//     records of a fetch stay in their segment files until then, unless they are short, and on Linux they
//     go out by sendfile.
//
// # Ordering
//
// Replies leave in the order of their requests. As in Kafka, a request is not started until the earlier
// ones of its connection have their replies. The exception is a produce that follows only other produces:
// it is appended while those still wait for their acks, up to 64 of them.
//
// # Memory
//
// One [Budget] bounds the memory of the requests and replies in flight on all listeners of a node. The
// server charges its own buffers to it, and a handler charges what it allocates through [Client].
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

// A ConnHandler serves the requests of one connection. Its methods are called only on the connection's
// reader goroutine.
type ConnHandler interface {
	// Handle serves one request frame, without its size prefix. The frame is valid only during the call.
	// Handle either writes the reply to out, or returns a DelayedReply that will. An error closes the
	// connection, after the replies to earlier requests have been sent.
	Handle(frame []byte, out *Output) (DelayedReply, error)
	// BeforeBlocking is called before the reader may have to wait, and when it stops. The handler must
	// then finish any work that it has put off in order to combine it with the next request's.
	BeforeBlocking()
}

// A DelayedReply finishes a request whose reply is not ready yet, and writes that reply to out. It runs
// on the connection's replier goroutine, after those of earlier requests.
//
// It must call [Output.Flush] before it blocks, so that it does not delay earlier replies. It is always
// run, even if ctx has ended because the connection is gone. An error closes the connection.
type DelayedReply func(ctx context.Context, out *Output) error

// Options configure a Server.
type Options struct {
	Logger *slog.Logger
	// Open returns the handler for a new connection, after any TLS handshake. An error closes the
	// connection.
	Open func(Client) (ConnHandler, error)
	// Ready is closed once requests can be served. Until then a new connection is closed after 200 ms, so
	// that its client tries another broker instead of hanging.
	Ready <-chan struct{}
	// Admit, if set, accepts or refuses each new connection. It must not block. The connection is served
	// after delay. release, which may be nil, is called when the connection has ended.
	Admit func(net.Addr) (delay time.Duration, release func(), err error)

	Budget *Budget
	// ControllerListener charges the listener's connections to the share of the budget that is reserved
	// for the controller quorum, once they have logged in.
	ControllerListener bool
	MaxFrameBytes      int           // socket.request.max.bytes
	IdleTimeout        time.Duration // connections.max.idle.ms
	// UnsentBytes, if above 0, bounds what the kernel queues for a client that is not ready for it.
	UnsentBytes int

	TLS *tls.Config // nil for plain TCP
	// LoginFrameBytes, if not 0, says that the listener uses SASL. It bounds the size of a frame until
	// the handler calls [Client.LoggedIn], which it must do within 10 seconds.
	LoginFrameBytes int
}

// readyWait is how long a new connection waits for [Options.Ready]. Other brokers can learn that this one
// is serving a moment before it learns so itself.
const readyWait = 200 * time.Millisecond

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
		case err != nil:
			// Most likely the process is out of file descriptors, which is temporary.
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
	case <-time.After(readyWait):
	case <-s.ctx.Done():
	}
}

// warn logs at most once a second, so that a misbehaving client cannot flood the log.
func (s *Server) warn(message string, attributes ...any) {
	s.warnings.Do(func() { s.opts.Logger.Warn(message, attributes...) })
}
