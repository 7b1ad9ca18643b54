package replica

import (
	"sync/atomic"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/quota"
)

// throttleBurst is how much unused allowance a Throttle saves up.
const throttleBurst = time.Second

// throttles are a broker's limits in one direction: for the replicas that a topic's settings name,
// and for those that the controller has added.
type throttles struct{ named, balancing Throttle }

func (t *throttles) setRates(named, balancing int64) {
	t.named.setRate(named)
	t.balancing.setRate(balancing)
}

// choose prefers balancing, since a list of names may be left over from a move whose rate is lifted.
func (t *throttles) choose(named, balancing bool) *Throttle {
	switch {
	case balancing:
		return &t.balancing
	case named:
		return &t.named
	}
	return nil
}

// FollowerThrottle limits what is fetched for this replica while it is outside the ISR.
func (p *Partition) FollowerThrottle() *Throttle {
	p.mu.Lock()
	defer p.mu.Unlock()
	copying := p.state.Copying(p.manager.self)
	if copying && p.backlog.outgrown {
		return nil
	}
	return p.manager.followerThrottles.choose(p.Settings().ThrottledAsFollower, copying)
}

// leaderThrottleLocked returns what limits the fetch from offset of f, which is outside the ISR.
func (p *Partition) leaderThrottleLocked(f *follower, offset int64, now time.Time) *Throttle {
	copying := p.state.Copying(f.id)
	if copying {
		// Once it has caught up the high watermark waits for it, and so would the producers.
		f.backlog.update(offset, p.log.Offsets().End)
		if f.backlog.outgrown || p.leading.recentlyCaughtUp(f, now) {
			return nil
		}
	}
	return p.manager.leaderThrottles.choose(p.Settings().ThrottledAsLeader, copying)
}

// A backlog is the part of a copy that the balancing throttle limits: as many records as the
// replica lacked at first. What is written meanwhile passes on top of that, or the copy of a
// partition that grows faster than the rate would never end.
type backlog struct {
	known    bool
	offset   int64 // where the replica last stood
	left     int64
	outgrown bool // it lacks more than is left, or nothing, so its next fetch is not limited
}

// update notes that the replica stands at offset, in a log that has reached end.
func (b *backlog) update(offset, end int64) {
	lag := end - offset
	switch {
	case !b.known, lag <= 0:
		b.left = lag
	case !b.outgrown:
		b.left -= offset - b.offset
	}
	b.known, b.offset, b.outgrown = true, offset, lag > b.left || lag <= 0
}

// A Throttle limits the bytes per second of replicas that are catching up. Bytes are charged after
// they were moved, since a batch cannot be split. A nil or zero Throttle has no limit.
type Throttle struct {
	rate   int64 // bytes per second; no limit unless positive. It belongs to Apply.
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
