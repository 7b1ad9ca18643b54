package fetcher

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/peer"
	"github.com/ottla-dev/ottla/protocol"
)

// A leaderConn is a connection to a leader on which a waiting fetch can be interrupted. Ottla's leader
// answers a follower's waiting fetch as soon as another request arrives behind it, so sending a ping ends
// the wait. Unlike closing the connection, that keeps the fetch session.
//
// One goroutine calls fetch. A second, the interrupter, sends the ping when the fetcher is woken.
type leaderConn struct {
	conn        *peer.Conn
	timeout     time.Duration
	watchdog    *time.Timer // closes the connection if the leader sends nothing for timeout
	stop        context.CancelFunc
	interrupter sync.WaitGroup

	turn            chan struct{}   // a lock that is held while writing to conn, and protects the fields below
	waiting         bool            // a fetch has been sent, and is neither answered nor interrupted
	interruptWanted bool            // the waiting fetch, or else the next one, should be interrupted
	pings           []protocol.Sent // the pings whose replies have yet to be read
}

func newLeaderConn(ctx context.Context, conn *peer.Conn, wake <-chan struct{}, timeout time.Duration) *leaderConn {
	l := &leaderConn{conn: conn, timeout: timeout, turn: make(chan struct{}, 1)}
	ctx, l.stop = context.WithCancel(ctx)
	l.watchdog = time.AfterFunc(timeout, l.stop)
	conn.OnProgress(func() { l.watchdog.Reset(timeout) }) // a reply that arrives slowly does not time out
	context.AfterFunc(ctx, func() { conn.Close() })
	l.interrupter.Go(func() {
		for {
			select {
			case <-wake:
				l.locked(func() { l.interruptWanted = true })
			case <-ctx.Done():
				return
			}
		}
	})
	return l
}

func (l *leaderConn) close() {
	l.watchdog.Stop()
	l.stop()
	l.interrupter.Wait()
	l.conn.Release()
}

// locked runs change with turn held, and then interrupts the waiting fetch if that has been asked for.
func (l *leaderConn) locked(change func()) {
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	change()
	if l.waiting && l.interruptWanted {
		l.waiting, l.interruptWanted = false, false
		// If the ping cannot be sent, the fetch fails too and reports the error.
		if ping, err := l.conn.SendPing(); err == nil {
			l.pings = append(l.pings, ping)
		}
	}
}

// fetch returns the leader's reply, whose records are valid until the next call.
func (l *leaderConn) fetch(req *kmsg.FetchRequest) (*kmsg.FetchResponse, error) {
	l.watchdog.Reset(l.timeout)
	var sent protocol.Sent
	var pings []protocol.Sent
	var err error
	l.locked(func() {
		pings, l.pings = l.pings, nil
		sent, err = l.conn.Send(req)
		l.waiting = err == nil
	})
	var body []byte
	for _, earlier := range append(pings, sent) {
		if err == nil {
			body, err = l.conn.Receive(earlier)
		}
	}
	l.locked(func() { l.waiting = false })
	// The time that the caller takes to write the records must not count against the leader.
	l.watchdog.Stop()
	if err != nil {
		return nil, err
	}
	reply := &kmsg.FetchResponse{Version: req.Version}
	return reply, reply.ReadFrom(body)
}
