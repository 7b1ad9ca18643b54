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
	// restInterval paces a fetcher all of whose replicas are throttled or failing.
	restInterval = 50 * time.Millisecond
)

var errNoLeader = errors.New("the leader is not registered")

// A fetcher follows the partitions of one route. Its own goroutine owns the session.
type fetcher struct {
	Options
	leader  int32
	session *session

	mu      sync.Mutex
	reviews map[*replica.Partition]struct{} // replicas whose state changed since the last request
	lost    time.Time                       // when the connection broke; zero while it works
	wake    wait.Signal                     // signalled when there are reviews, or a sync to report
}

func newFetcher(opts Options, r route) *fetcher {
	wake := wait.NewSignal()
	return &fetcher{
		Options: opts,
		leader:  r.leader,
		session: newSession(opts, r, wake),
		reviews: make(map[*replica.Partition]struct{}),
		wake:    wake,
	}
}

func (f *fetcher) review(p *replica.Partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reviews[p] = struct{}{}
}

// interrupt has the reviews acted on now, and not when the leader next answers.
func (f *fetcher) interrupt() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.reviews) > 0 {
		f.wake.Notify()
	}
}

func (f *fetcher) takeReviews() {
	f.mu.Lock()
	defer f.mu.Unlock()
	select {
	case <-f.wake:
	default:
	}
	for p := range f.reviews {
		f.session.review(p)
	}
	clear(f.reviews)
}

func (f *fetcher) lostAt() time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.lost
}

// setLost notes whether the leader can be reached, and reports whether that is news.
func (f *fetcher) setLost(lost bool) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if lost != f.lost.IsZero() {
		return false
	}
	f.lost = time.Time{}
	if lost {
		f.lost = time.Now()
	}
	return true
}

func (f *fetcher) run(ctx context.Context) {
	backoff := wait.Backoff{First: minBackoff, Max: maxBackoff}
	for ctx.Err() == nil {
		f.takeReviews()
		var retry <-chan time.Time
		if f.session.restart(time.Now()) {
			err := f.follow(ctx)
			if err == nil || ctx.Err() != nil {
				continue
			}
			if f.setLost(true) {
				backoff.Reset()
				f.Logger.Info("cannot fetch from a leader; retrying", "leader", f.leader, "err", err)
			}
			retry = time.After(backoff.Next())
		} else {
			f.setLost(false)
		}
		f.interrupt() // the link may have taken the signal for reviews that are still open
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
	link := openLink(ctx, conn, f.wake, f.Metadata.Config().ReplicaFetchWaitMax+replyMargin)
	defer link.close()
	for !f.session.empty() {
		reply, err := link.fetch(f.session.request(time.Now()))
		if err != nil {
			return err
		}
		f.setLost(false)
		if err := f.session.apply(reply); err != nil {
			return err
		}
		if f.session.unkept() { // the leader answers such requests at once if they name nothing
			wait.Sleep(ctx, restInterval)
		}
		f.takeReviews()
	}
	return nil
}
