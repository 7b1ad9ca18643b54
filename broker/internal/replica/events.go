package replica

import (
	"context"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/internal/wait"
)

// An Event is a kind of change that a [Watcher] can ask for. All watchers hear of role changes.
type Event uint8

// The events of a partition.
const (
	Appended  Event = 1 << iota // the log end moved
	Committed                   // the high watermark moved
	Gathered                    // the log end moved within a [Burst], whose end brings Appended
	synced
	trimmed    // a follower's log start moved
	progressed // a follower fetched, while a handover or a stop waits for that
	stepped    // the life cycle took an event

	everything = ^Event(0)
)

// A Watcher is told of changes, under the partition's lock: it must not block or call back.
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

// awaitWith is await with the caller's means. It gives up when late is ready, which may be nil.
func (p *Partition) awaitWith(ctx context.Context, wake wakeup, late <-chan time.Time, events Event,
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
		case <-late:
			return context.DeadlineExceeded
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
