package quota

import (
	"sync/atomic"
	"time"
)

// maxDebt bounds a bucket's debt, and therefore every throttle time.
const maxDebt = 10 * time.Minute

// A Bucket meters one quota for the clients that share it. It is a token bucket whose balance may become
// negative, because a request is charged after it has been read or served. The time that the balance
// needs to return to zero is the bucket's debt, which is Kafka's throttle time.
//
// The balance is stored as a single number, the time at which the bucket will be full again. A Bucket
// therefore needs no lock and no timer. A nil Bucket has no limit.
type Bucket struct {
	rate   float64       // units a second
	burst  time.Duration // a full bucket holds the units of this much time
	origin time.Time

	fullAt  atomic.Int64 // in nanoseconds since origin
	delayed atomic.Int64 // the sum of the throttle times that it has caused
}

// NewBucket returns a full Bucket. rate is in units a second, and must be positive.
func NewBucket(rate float64, burst time.Duration, now time.Time) *Bucket {
	return &Bucket{rate: rate, burst: burst, origin: now}
}

// Take removes units from the bucket, even if it does not hold that many. A negative number puts units
// back. It returns the units removed, which are fewer than asked for if the debt reaches maxDebt.
func (b *Bucket) Take(units float64, now time.Time) (charged float64) {
	if b == nil {
		return 0
	}
	elapsed, most := int64(now.Sub(b.origin)), b.burst+maxDebt
	cost := int64(max(min(units/b.rate*float64(time.Second), float64(most)), -float64(most)))
	for {
		old := b.fullAt.Load()
		from := max(old, elapsed)
		to := min(from+cost, elapsed+int64(most))
		if b.fullAt.CompareAndSwap(old, to) {
			return time.Duration(to-from).Seconds() * b.rate
		}
	}
}

// Debt is how long the clients must pause to be within their quota again.
func (b *Bucket) Debt(now time.Time) time.Duration {
	if b == nil {
		return 0
	}
	return max(time.Duration(b.fullAt.Load())-now.Sub(b.origin)-b.burst, 0)
}

// Burst is the number of units that a full bucket holds.
func (b *Bucket) Burst() float64 { return b.rate * b.burst.Seconds() }

// Overdrawn reports whether the balance is further below zero than a full bucket's is above it.
func (b *Bucket) Overdrawn(now time.Time) bool { return b != nil && b.Debt(now) > b.burst }

// full reports whether the bucket is full, and so could be replaced by a new one.
func (b *Bucket) full(now time.Time) bool {
	return time.Duration(b.fullAt.Load()) <= now.Sub(b.origin)
}
