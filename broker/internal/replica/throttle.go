package replica

import (
	"sync"
	"time"
)

// throttleBurst is how much unused allowance a Throttle saves up.
const throttleBurst = time.Second

// A Throttle limits the bytes per second of replicas that are catching up. Bytes are charged after
// they were moved, since a batch cannot be split. The zero Throttle has no limit.
type Throttle struct {
	mu   sync.Mutex
	rate int64     // bytes per second; no limit unless positive
	paid time.Time // when the bytes charged so far are paid for
}

func (t *Throttle) setRate(rate int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if rate != t.rate {
		t.rate, t.paid = rate, time.Time{}
	}
}

// Delay is how long to wait before moving more bytes.
func (t *Throttle) Delay(now time.Time) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return max(t.paid.Sub(now), 0)
}

// Charge counts bytes that were moved.
func (t *Throttle) Charge(bytes int, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.rate <= 0 {
		return
	}
	if oldest := now.Add(-throttleBurst); t.paid.Before(oldest) {
		t.paid = oldest
	}
	t.paid = t.paid.Add(time.Duration(bytes) * time.Second / time.Duration(t.rate))
}
