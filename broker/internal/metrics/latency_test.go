package metrics

import (
	"math"
	"testing"
	"time"
)

func TestAQuantileIsAtMostAnEighthTooHigh(t *testing.T) {
	for d := 10 * time.Microsecond; d < time.Hour; d += d / 7 {
		var l latency
		l.observe(d)
		got := time.Duration(l.quantiles(l.load(), []float64{0.5}, time.Now())[0.5] * float64(time.Millisecond))
		if got < d-time.Microsecond || got > d+d/8+time.Microsecond {
			t.Fatalf("%v is reported as %v", d, got)
		}
	}
}

func TestQuantilesForgetOldRequestsButTheCountDoesNot(t *testing.T) {
	var l latency
	now := time.Now()
	scrape := func() map[float64]float64 {
		now = now.Add(quantileWindow)
		return l.quantiles(l.load(), []float64{0.5, 0.99}, now)
	}
	for range 90 {
		l.observe(time.Millisecond)
	}
	for range 10 {
		l.observe(time.Second)
	}
	if got := scrape(); got[0.5] > 1.2 || got[0.99] < 1000 {
		t.Fatalf("got %v", got)
	}
	l.observe(100 * time.Hour)
	if got := scrape(); got[0.5] < 1e6 {
		t.Fatalf("got %v for a window with one very slow request", got)
	}
	if got := scrape(); !math.IsNaN(got[0.5]) || l.load().total() != 101 {
		t.Fatalf("got %v for an empty window, and a count of %d", got, l.load().total())
	}
}
