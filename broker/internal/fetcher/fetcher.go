package fetcher

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/internal/wait"
)

const (
	dialTimeout = 2 * time.Second
	// replyMargin is how much longer than the fetch's own wait the leader may take to answer.
	replyMargin = 5 * time.Second
	minBackoff  = 10 * time.Millisecond
	maxBackoff  = time.Second
	// idleInterval is the pause between the requests of a fetcher whose replicas are all throttled or
	// failing.
	idleInterval = 50 * time.Millisecond
)

var errNoLeader = errors.New("the leader is not registered")

// A fetcher follows the partitions of one fetcherKey. Only its own goroutine uses the session. Other goroutines
// reach it through the fields below mu.
type fetcher struct {
	Options
	leader  int32
	session *fetchSession

	mu      sync.Mutex
	changed map[*replica.Partition]struct{} // the replicas whose state has changed since the last request
	lost    time.Time                       // when the connection broke; zero while it works
	wake    wait.Signal                     // notified when replicas have changed, or one has a sync to report
}

func newFetcher(opts Options, r fetcherKey) *fetcher {
	wake := wait.NewSignal()
	return &fetcher{
		Options: opts,
		leader:  r.leader,
		session: newFetchSession(opts, r, wake),
		changed: make(map[*replica.Partition]struct{}),
		wake:    wake,
	}
}

func (f *fetcher) markChanged(p *replica.Partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.changed[p] = struct{}{}
}

// wakeIfChanged makes the fetcher act on changed replicas now, and not only when the leader next answers.
func (f *fetcher) wakeIfChanged() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.changed) > 0 {
		f.wake.Notify()
	}
}

// takeChanged passes the changed replicas on to the session.
func (f *fetcher) takeChanged() {
	f.mu.Lock()
	defer f.mu.Unlock()
	select {
	case <-f.wake:
	default:
	}
	for p := range f.changed {
		f.session.markChanged(p)
	}
	clear(f.changed)
}

func (f *fetcher) lostAt() time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.lost
}

// noteLost notes that the leader cannot be reached, and reports whether that is new.
func (f *fetcher) noteLost() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.lost.IsZero() {
		return false
	}
	f.lost = time.Now()
	return true
}

// clearLost notes that the leader has answered, or that there is nothing to fetch from it.
func (f *fetcher) clearLost() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lost = time.Time{}
}

// run connects to the leader whenever there is something to follow, and backs off after a failure.
func (f *fetcher) run(ctx context.Context) {
	backoff := wait.Backoff{First: minBackoff, Max: maxBackoff}
	for ctx.Err() == nil {
		f.takeChanged()
		var retry <-chan time.Time
		f.session.reset(time.Now())
		if !f.session.empty() {
			err := f.follow(ctx)
			if err == nil || ctx.Err() != nil {
				continue
			}
			justLost := f.noteLost()
			if justLost {
				backoff.Reset()
				f.Logger.Info("cannot fetch from a leader; retrying", "leader", f.leader, "err", err)
			}
			retry = time.After(backoff.Next())
		} else {
			f.clearLost()
		}
		// The connection may have consumed the signal for changes that have not been taken yet.
		f.wakeIfChanged()
		select {
		case <-f.wake:
		case <-retry:
		case <-ctx.Done():
		}
	}
}

// follow fetches over one connection, until it breaks or nothing is left to follow.
func (f *fetcher) follow(ctx context.Context) error {
	broker := f.Metadata.Image().Broker(f.leader)
	if broker == nil {
		return errNoLeader
	}
	dialCtx, cancel := context.WithTimeout(ctx, dialTimeout)
	conn, err := f.Dialer.Dial(dialCtx, broker.InterBroker)
	cancel()
	if err != nil {
		return err
	}
	link := newLeaderConn(ctx, conn, f.wake, f.Metadata.Config().ReplicaFetchWaitMax+replyMargin)
	defer link.close()
	for !f.session.empty() {
		reply, err := link.fetch(f.session.request(time.Now()))
		if err != nil {
			return err
		}
		f.clearLost()
		if err := f.session.apply(reply); err != nil {
			return err
		}
		if f.session.sentNone {
			// The leader answers a request without partitions at once, so the loop would spin.
			wait.Sleep(ctx, idleInterval)
		}
		f.takeChanged()
	}
	return nil
}
