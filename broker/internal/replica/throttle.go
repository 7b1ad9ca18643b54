package replica

import (
	"sync/atomic"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/quota"
)

// throttleBurst is how much unused allowance a Throttle saves up.
const throttleBurst = time.Second

// throttles are a broker's replication throttles in one direction, as leader or as follower. named is
// Kafka's, for the replicas listed in a topic's throttled.replicas setting. balancing is for the replicas
// that the controller has added by itself.
type throttles struct{ named, balancing Throttle }

func (t *throttles) setRates(named, balancing int64) {
	t.named.setRate(named)
	t.balancing.setRate(balancing)
}

// choose returns the throttle that applies, or nil. If both do, it prefers balancing: the topic's list may
// be left over from an earlier reassignment whose rate has been removed.
func (t *throttles) choose(named, balancing bool) *Throttle {
	switch {
	case balancing:
		return &t.balancing
	case named:
		return &t.named
	}
	return nil
}

// FollowerThrottle returns the throttle on this replica's fetches while it is outside the ISR, or nil.
func (p *Partition) FollowerThrottle() *Throttle {
	p.mu.Lock()
	defer p.mu.Unlock()
	copying := p.state.Copying(p.manager.self)
	if copying && p.backlog.exempt {
		return nil
	}
	return p.manager.followerThrottles.choose(p.Settings().ThrottledAsFollower, copying)
}

// leaderThrottleLocked returns the throttle on a fetch from offset by f, or nil. f is outside the ISR.
func (p *Partition) leaderThrottleLocked(f *follower, offset int64, now time.Time) *Throttle {
	copying := p.state.Copying(f.id)
	if copying {
		f.backlog.update(offset, p.log.Offsets().End)
		// Once the follower has caught up, the high watermark waits for it. Throttling it would delay
		// producers.
		if f.backlog.exempt || p.leading.recentlyCaughtUp(f, now) {
			return nil
		}
	}
	return p.manager.leaderThrottles.choose(p.Settings().ThrottledAsLeader, copying)
}

// A backlog counts the records of a copy that the balancing throttle still applies to. It starts at the
// number that the replica lacked at first. As many records as are appended during the copy are exempt from
// the throttle. Otherwise the copy of a partition that grows faster than the throttled rate would never
// end.
type backlog struct {
	known  bool
	offset int64 // the replica's log end offset at the last update
	left   int64 // how many records are still to be throttled
	exempt bool  // the next fetch is not throttled: the replica lacks more than left, or lacks nothing
}

// update notes that the replica has reached offset, and the leader has reached end.
func (b *backlog) update(offset, end int64) {
	lag := end - offset
	switch {
	case !b.known, lag <= 0:
		b.left = lag
	case !b.exempt:
		b.left -= offset - b.offset
	}
	b.known, b.offset = true, offset
	b.exempt = lag > b.left || lag <= 0
}

// A Throttle limits the bytes per second of replicas that are catching up. Bytes are charged after
// they were moved, since a batch cannot be split. A nil or zero Throttle has no limit.
type Throttle struct {
	rate   int64 // bytes per second; no limit unless positive. Only Apply uses it.
	bucket atomic.Pointer[quota.Bucket]
}

func (t *Throttle) setRate(rate int64) {
	if rate == t.rate {
		return
	}
	t.rate = rate
	if rate > 0 {
		t.bucket.Store(quota.NewBucket(float64(rate), throttleBurst, time.Now()))
	} else {
		t.bucket.Store(nil)
	}
}

// Delay is how long to wait before moving more bytes.
func (t *Throttle) Delay(now time.Time) time.Duration {
	if t == nil {
		return 0
	}
	return t.bucket.Load().Debt(now)
}

// Charge counts bytes that were moved.
func (t *Throttle) Charge(bytes int, now time.Time) {
	if t != nil {
		t.bucket.Load().Take(float64(bytes), now)
	}
}
