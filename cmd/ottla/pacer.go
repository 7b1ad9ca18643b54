package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// minGarbage may always gather between two collections, unless Go's default allows less.
	minGarbage = 32 << 20
	// maxFree is about what the process keeps beyond the collector's goal.
	maxFree   = 32 << 20
	limitStep = 8 << 20
	// settleTime is how long memory is in use before it counts as the node's usual amount.
	settleTime = 10 * time.Minute
)

// A pacer sets GOGC after each collection. Go's default lets the heap double, which would also double
// a burst of requests. The pacer allows as much garbage as that for a node's lasting state, whose
// scanning is what a collection costs. Buffers need no scanning and earn none, and a burst first
// takes the place of garbage.
//
// It also keeps Go's memory limit a little above that goal. Only at the limit does the runtime give
// scattered free pages back before it takes new ones for a large buffer.
type pacer struct {
	ceiling int64 // of the memory limit: the operator's, or the container's

	usual float64 // follows the memory in use: down at once, and up slowly
	last  time.Time
}

// pace runs again after each collection, for as long as the process lives.
func (p *pacer) pace() {
	inUse := readMetric("/gc/heap/live:bytes")
	percent := p.percent(inUse, readMetric("/gc/scan/total:bytes"), time.Now())
	if float64(percent) != readMetric("/gc/gogc:percent") { // setting either stops the world
		debug.SetGCPercent(percent)
	}
	besideHeap := readMetric("/memory/classes/total:bytes") - readMetric("/memory/classes/heap/released:bytes") -
		readMetric("/memory/classes/heap/free:bytes") - readMetric("/memory/classes/heap/objects:bytes")
	wanted := int64(besideHeap+1.05*inUse*float64(100+percent)/100) + maxFree
	limit := min(p.ceiling, wanted/limitStep*limitStep)
	if float64(limit) != readMetric("/gc/gomemlimit:bytes") {
		debug.SetMemoryLimit(limit)
	}
	// The next collection finds this unused. With a pointer in it, it gets an allocation of its own.
	runtime.AddCleanup(new(*byte), (*pacer).pace, p)
}

func readMetric(name string) float64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}

func (p *pacer) percent(inUse, scanned float64, now time.Time) int {
	p.usual = min(inUse, p.usual+(inUse-p.usual)*now.Sub(p.last).Seconds()/settleTime.Seconds())
	p.last = now
	garbage := max(minGarbage, scanned/4, min(scanned, 2*p.usual-inUse))
	return int(min(100, 1+100*garbage/max(1, inUse)))
}
