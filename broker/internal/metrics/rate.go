package metrics

import (
	"sync"
	"time"
)

// rateWindow is Kafka's metrics.sample.window.ms.
const rateWindow = 30 * time.Second

// A rate says how fast a number rises, from its values at earlier scrapes.
type rate struct {
	mu            sync.Mutex
	older, recent reading
}

type reading struct {
	value uint64
	at    time.Time
}

// perSecond looks back one to two windows, or to the last call if that is longer ago. The first call
// gives 0.
func (r *rate) perSecond(value uint64, now time.Time) float64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.recent.at.IsZero() {
		r.older, r.recent = reading{value, now}, reading{value, now}
	} else if now.Sub(r.recent.at) >= rateWindow {
		r.older, r.recent = r.recent, reading{value, now}
	}
	if value <= r.older.value || !now.After(r.older.at) {
		return 0
	}
	return float64(value-r.older.value) / now.Sub(r.older.at).Seconds()
}
