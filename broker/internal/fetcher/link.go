package fetcher

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/peer"
	"github.com/ottla-dev/ottla/protocol"
)

// A link is a connection whose fetch can be cut short. The leader answers a waiting fetch as soon
// as another request arrives behind it, which keeps the session, unlike hanging up.
type link struct {
	conn     *peer.Conn
	patience time.Duration
	watchdog *time.Timer
	stop     context.CancelFunc
	nudger   sync.WaitGroup

	turn    chan struct{}   // held while writing to conn, and guards the fields below
	waiting bool            // a fetch is out
	hurry   bool            // the fetch that is out, or else the next, should be cut short
	pings   []protocol.Sent // whose replies follow that of the fetch
}

func openLink(ctx context.Context, conn *peer.Conn, wake <-chan struct{}, patience time.Duration) *link {
	l := &link{conn: conn, patience: patience, turn: make(chan struct{}, 1)}
	ctx, l.stop = context.WithCancel(ctx)
	l.watchdog = time.AfterFunc(patience, l.stop)
	conn.OnProgress(func() { l.watchdog.Reset(patience) }) // a slow link is not a silent one
	context.AfterFunc(ctx, func() { conn.Close() })
	l.nudger.Go(func() {
		for {
			select {
			case <-wake:
				l.locked(func() { l.hurry = true })
			case <-ctx.Done():
				return
			}
		}
	})
	return l
}

func (l *link) close() {
	l.watchdog.Stop()
	l.stop()
	l.nudger.Wait()
	l.conn.Release()
}

// locked runs change in its turn, and then cuts the waiting fetch short if that is due.
func (l *link) locked(change func()) {
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	change()
	if l.waiting && l.hurry {
		l.waiting, l.hurry = false, false
		if ping, err := l.conn.SendPing(); err == nil { // or else the fetch fails too
			l.pings = append(l.pings, ping)
		}
	}
}

// fetch returns the leader's reply, whose records are valid until the next call.
func (l *link) fetch(req *kmsg.FetchRequest) (*kmsg.FetchResponse, error) {
	l.watchdog.Reset(l.patience)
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
	l.watchdog.Stop() // a slow disk of ours is no reason to hang up
	if err != nil {
		return nil, err
	}
	reply := &kmsg.FetchResponse{Version: req.Version}
	return reply, reply.ReadFrom(body)
}
