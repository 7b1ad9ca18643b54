// Package iomutex has a lock that may be held across disk or network I/O, in code that is also tested
// on a fake clock.
package iomutex

import "sync/atomic"

// A Mutex is a lock that may be held across I/O.
//
// Under testing/synctest, the fake clock does not advance while a goroutine waits for a [sync.Mutex].
// If the holder were waiting for a slow simulated disk, the test would hang. A Mutex waits on a channel
// instead, which lets the clock advance.
//
// Create one with [New], because the zero value does not work. It must not be copied after use.
type Mutex struct {
	wanted   atomic.Int32 // counts the holder and the waiters; the channel is used only if there are waiters
	handOver chan struct{}
}

// New returns an unlocked Mutex.
func New() Mutex { return Mutex{handOver: make(chan struct{}, 1)} }

// Lock waits for the lock. Waiters get it in the order in which they blocked.
func (m *Mutex) Lock() {
	ahead := m.wanted.Add(1) - 1
	if ahead > 0 {
		<-m.handOver
	}
}

// Held reports whether anyone has the lock at this moment.
func (m *Mutex) Held() bool { return m.wanted.Load() > 0 }

// Unlock releases the lock, which must be held.
func (m *Mutex) Unlock() {
	waiters := m.wanted.Add(-1)
	switch {
	case waiters > 0:
		m.handOver <- struct{}{}
	case waiters < 0:
		panic("iomutex: unlock of an unlocked Mutex")
	}
}
