package quota

import (
	"sync/atomic"
	"time"
)

// maxDebt bounds what a bucket can owe, and so every throttle time.
const maxDebt = 10 * time.Minute

// A Bucket meters one quota for the clients that share it. It is a token bucket that may go into
// debt, kept as the one moment by which all that was taken will have been earned. It takes no lock.
//
// The nil Bucket has no limit.
type Bucket struct {
	rate   float64       // units a second
	burst  time.Duration // how long the rate can be saved up for
	origin time.Time

	earnedBy atomic.Int64 // since origin
	delayed  atomic.Int64 // the sum of the throttle times that it has caused
}

// NewBucket returns a full Bucket. rate is in units a second, and must be positive.
func NewBucket(rate float64, burst time.Duration, now time.Time) *Bucket {
	return &Bucket{rate: rate, burst: burst, origin: now}
}

// Take charges for units, whether or not the bucket holds them. A negative number gives some back.
// It returns what it charged, which is less where the debt reaches its bound.
func (b *Bucket) Take(units float64, now time.Time) (charged float64) {
	if b == nil {
		return 0
	}
	elapsed, most := int64(now.Sub(b.origin)), b.burst+maxDebt
	cost := int64(max(min(units/b.rate*float64(time.Second), float64(most)), -float64(most)))
	for {
		old := b.earnedBy.Load()
		from := max(old, elapsed)
		if to := min(from+cost, elapsed+int64(most)); b.earnedBy.CompareAndSwap(old, to) {
			return time.Duration(to-from).Seconds() * b.rate
		}
	}
}

// Debt is how long the clients must pause to be within their quota again.
func (b *Bucket) Debt(now time.Time) time.Duration {
	if b == nil {
		return 0
	}
	return max(time.Duration(b.earnedBy.Load())-now.Sub(b.origin)-b.burst, 0)
}

// Burst is the number of units that a full bucket holds.
func (b *Bucket) Burst() float64 { return b.rate * b.burst.Seconds() }

// Overdrawn reports whether the bucket owes more than it holds when full.
func (b *Bucket) Overdrawn(now time.Time) bool { return b != nil && b.Debt(now) > b.burst }

// full reports whether the bucket is as a new one would be.
func (b *Bucket) full(now time.Time) bool {
	return time.Duration(b.earnedBy.Load()) <= now.Sub(b.origin)
}
