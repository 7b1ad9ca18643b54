package replica

import (
	"context"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/internal/wait"
)

// An Event is a set of kinds of change that a [Watcher] can subscribe to. A change of role is sent as all
// events at once, so every watcher hears of it.
type Event uint8

// The events of a partition.
const (
	Appended         Event = 1 << iota // the log end offset moved
	Committed                          // the high watermark moved
	AppendedInBurst                    // the log end offset moved within a [Burst]; Appended follows at its end
	synced                             // the leader synced more of its log
	logStartMoved                      // a follower's log start offset moved
	followerFetched                    // a follower fetched during a handover or a shutdown
	lifecycleStepped                   // the life cycle took an event

	allEvents = ^Event(0)
)

// A Watcher is told of a partition's changes. Changed is called with the partition's lock held, so it must
// not block or call the partition.
type Watcher interface{ Changed(Event) }

type subscription struct {
	watcher Watcher
	events  Event
}

// Watch subscribes w. Subscribe before reading the state, or a change in between is missed.
func (p *Partition) Watch(w Watcher, events Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers = append(p.watchers, subscription{watcher: w, events: events})
}

// Unwatch ends the subscription of w.
func (p *Partition) Unwatch(w Watcher) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers = slices.DeleteFunc(p.watchers, func(s subscription) bool { return s.watcher == w })
}

func (p *Partition) notifyLocked(event Event) {
	for _, s := range p.watchers {
		if s.events&event != 0 {
			s.watcher.Changed(event)
		}
	}
}

// A wakeup is the Watcher of a goroutine that waits on one partition.
type wakeup wait.Signal

func (w wakeup) Changed(Event) { wait.Signal(w).Notify() }

// await waits until done reports true or an error, asking again after each of the events.
func (p *Partition) await(ctx context.Context, events Event, done func() (bool, error)) error {
	return p.awaitWith(ctx, wakeup(wait.NewSignal()), nil, events, done)
}

// awaitWith is await with a wakeup that the caller can reuse. It also gives up when timeout fires, unless
// timeout is nil.
func (p *Partition) awaitWith(ctx context.Context, wake wakeup, timeout <-chan time.Time, events Event,
	done func() (bool, error),
) error {
	p.Watch(wake, events)
	defer p.Unwatch(wake)
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-wake:
		case <-timeout:
			return context.DeadlineExceeded
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
