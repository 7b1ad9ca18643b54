package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// minGarbage is how much garbage may always build up between two collections, unless GOGC=100 would
	// allow less.
	minGarbage = 32 << 20
	// maxFree is roughly how far the memory limit stays above what the collector's heap goal needs.
	maxFree = 32 << 20
	// limitStep rounds the memory limit, so that it need not be changed after every collection.
	limitStep = 8 << 20
	// baselineTime is roughly how long the baseline takes to follow a rise of the live heap.
	baselineTime = 10 * time.Minute
)

// A pacer sets GOGC and Go's memory limit after each garbage collection.
//
// Go's default lets the heap grow to twice the live data. That suits a node's long-lived state, because
// the cost of a collection lies in scanning it. But it would also double the memory of buffers and of a
// burst of requests. So the pacer allows about as much garbage as there is memory to scan, and buffers,
// which hold no pointers, add nothing to that. When a burst takes the live heap above its baseline, the
// allowance shrinks by as much, down to a quarter of the memory to scan.
//
// The pacer also keeps the memory limit a little above the resulting heap goal. Only at the limit does the
// runtime return scattered free pages to the system before it maps new ones for a large buffer.
type pacer struct {
	ceiling int64 // the highest memory limit to set: the operator's, or the container's

	baseline float64   // follows the live heap: down at once, and up slowly
	last     time.Time // when baseline was last updated
}

// pace updates both settings, and arranges to be called again after the next collection.
func (p *pacer) pace() {
	inUse := readMetric("/gc/heap/live:bytes")
	percent := p.percent(inUse, readMetric("/gc/scan/total:bytes"), time.Now())
	if float64(percent) != readMetric("/gc/gogc:percent") { // both setters stop the world, so skip needless calls
		debug.SetGCPercent(percent)
	}
	besideHeap := readMetric("/memory/classes/total:bytes") - readMetric("/memory/classes/heap/released:bytes") -
		readMetric("/memory/classes/heap/free:bytes") - readMetric("/memory/classes/heap/objects:bytes")
	wanted := int64(besideHeap+1.05*inUse*float64(100+percent)/100) + maxFree
	limit := min(p.ceiling, wanted/limitStep*limitStep)
	if float64(limit) != readMetric("/gc/gomemlimit:bytes") {
		debug.SetMemoryLimit(limit)
	}
	// The next collection frees this object, which runs the cleanup. It is a pointer because the runtime
	// packs tiny objects without pointers together, and may then never run their cleanups.
	runtime.AddCleanup(new(*byte), (*pacer).pace, p)
}

func readMetric(name string) float64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}

// percent updates the baseline, and returns the GOGC for inUse live bytes, of which scanned need scanning.
func (p *pacer) percent(inUse, scanned float64, now time.Time) int {
	p.baseline = min(inUse, p.baseline+(inUse-p.baseline)*now.Sub(p.last).Seconds()/baselineTime.Seconds())
	p.last = now
	garbage := max(minGarbage, scanned/4, min(scanned, 2*p.baseline-inUse))
	return int(min(100, 1+100*garbage/max(1, inUse)))
}
