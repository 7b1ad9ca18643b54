package shard

import (
	"container/heap"
	"time"
)

// A Timer is a deadline that a machine embeds in its own state, such as a member's session timeout. It
// fires on the shard's goroutine. The zero value is stopped. It must not be copied while it runs.
type Timer struct {
	at    time.Time
	order uint64 // breaks ties, so that timers fire in a repeatable order
	slot  int    // one more than its index in the heap; 0 when stopped
	fire  func()
}

// Deadline says when t will fire, if it is running.
func (t *Timer) Deadline() (at time.Time, running bool) { return t.at, t.slot != 0 }

// Schedule makes t call fire after delay, replacing its earlier deadline if it has one.
func (e *Env) Schedule(t *Timer, delay time.Duration, fire func()) {
	e.scheduled++
	t.at, t.order, t.fire = e.round.Now.Add(delay), e.scheduled, fire
	if t.slot == 0 {
		heap.Push(&e.timers, t)
	} else {
		heap.Fix(&e.timers, t.slot-1)
	}
}

// Cancel stops t if it is running.
func (e *Env) Cancel(t *Timer) {
	if t.slot != 0 {
		heap.Remove(&e.timers, t.slot-1)
	}
}

// NextDeadline is the earliest deadline of any running timer.
func (e *Env) NextDeadline() (at time.Time, ok bool) {
	if len(e.timers) == 0 {
		return time.Time{}, false
	}
	return e.timers[0].at, true
}

// FireTimers runs every timer that is due, including those that become due as it does so.
func (e *Env) FireTimers() {
	for len(e.timers) > 0 && !e.timers[0].at.After(e.round.Now) {
		heap.Pop(&e.timers).(*Timer).fire()
	}
}

type timerHeap []*Timer

func (h timerHeap) Len() int { return len(h) }

func (h timerHeap) Less(i, j int) bool {
	if c := h[i].at.Compare(h[j].at); c != 0 {
		return c < 0
	}
	return h[i].order < h[j].order
}

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].slot, h[j].slot = i+1, j+1
}

func (h *timerHeap) Push(x any) {
	t := x.(*Timer)
	*h = append(*h, t)
	t.slot = len(*h)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	t.slot = 0
	return t
}
