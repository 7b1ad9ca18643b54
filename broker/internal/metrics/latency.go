package metrics

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

const (
	// Each doubling of a duration in microseconds has 1<<stepBits buckets, so a quantile is at most
	// an eighth too high. The last bucket takes all above an hour or so.
	stepBits    = 3
	bucketCount = 30 << stepBits

	// Quantiles cover between one and two windows before the scrape.
	quantileWindow = time.Minute
)

// A latency counts durations with one atomic addition each, where a Prometheus summary would lock
// and sort on the hot path.
type latency struct {
	buckets [bucketCount]atomic.Uint64
	micros  atomic.Uint64

	// The counts at the start of this window and of the one before. Only scrapes use them, under
	// Requests.mu.
	recent, older *counts
	rotated       time.Time
}

type counts [bucketCount]uint64

func (l *latency) observe(d time.Duration) {
	micros := uint64(max(d.Microseconds(), 0))
	l.micros.Add(micros)
	shift := max(bits.Len64(micros)-1-stepBits, 0)
	l.buckets[min(shift<<stepBits+int(micros>>shift), bucketCount-1)].Add(1)
}

// upperBound is the shortest duration that is too long for a bucket.
func upperBound(bucket int) time.Duration {
	shift := max(bucket>>stepBits-1, 0)
	return time.Duration(bucket-shift<<stepBits+1) << shift * time.Microsecond
}

func (l *latency) load() *counts {
	var c counts
	for i := range c {
		c[i] = l.buckets[i].Load()
	}
	return &c
}

// below counts the durations in the buckets whose upper bound is at most limit.
func (c *counts) below(limit time.Duration) (total uint64) {
	for i := 0; i < bucketCount && upperBound(i) <= limit; i++ {
		total += c[i]
	}
	return total
}

func (c *counts) total() uint64 { return c.below(math.MaxInt64) }

// quantiles gives the recent quantiles in milliseconds, given the current counts. They are NaN if
// nothing was observed.
func (l *latency) quantiles(current *counts, wanted []float64, now time.Time) map[float64]float64 {
	if now.Sub(l.rotated) >= quantileWindow {
		l.older, l.recent, l.rotated = l.recent, current, now
	}
	window := *current
	if l.older != nil {
		for i := range window {
			window[i] -= l.older[i]
		}
	}
	total := float64(window.total())
	result := make(map[float64]float64, len(wanted))
	for _, q := range wanted {
		result[q] = math.NaN()
		for i, seen := 0, uint64(0); i < bucketCount && total > 0; i++ {
			seen += window[i]
			if float64(seen) >= q*total {
				result[q] = upperBound(i).Seconds() * 1000
				break
			}
		}
	}
	return result
}
