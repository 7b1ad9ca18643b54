package main

import (
	"testing"
	"time"
)

func TestOnlyLastingStateMayDoubleTheHeap(t *testing.T) {
	const mib = 1 << 20
	var p pacer
	now := time.Now()
	for _, step := range []struct {
		name           string
		after          time.Duration
		inUse, scanned float64
		percent        int
	}{
		{"the start", 0, 0, 0, 100},
		{"a small node", time.Second, 20 * mib, 5 * mib, 100},
		{"buffers", time.Second, 320 * mib, 5 * mib, 11},
		{"a large node", time.Hour, 1000 * mib, 1000 * mib, 100},
		{"a burst", 0, 1250 * mib, 1250 * mib, 61},
		{"a larger burst", 0, 2000 * mib, 2000 * mib, 26},
		{"the end of the burst", 0, 1000 * mib, 1000 * mib, 100},
	} {
		now = now.Add(step.after)
		if percent := p.percent(step.inUse, step.scanned, now); percent != step.percent {
			t.Errorf("%s gives GOGC=%d, want %d", step.name, percent, step.percent)
		}
	}
}
