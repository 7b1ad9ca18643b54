// Package iomutex has a lock that may be held across I/O.
package iomutex

import "sync/atomic"

// A Mutex is a lock that may be held across I/O. A goroutine that waits for a [sync.Mutex]
// stops the fake clock of testing/synctest, so a slow simulated disk would never finish;
// one that waits for a channel does not. It must not be copied after use. The zero value is unusable.
type Mutex struct {
	wanted   atomic.Int32 // by the holder and the waiters; without waiters the channel is not touched
	handOver chan struct{}
}

// New returns an unlocked Mutex.
func New() Mutex { return Mutex{handOver: make(chan struct{}, 1)} }

// Lock waits for the lock. Waiters get it in the order in which they fell asleep.
func (m *Mutex) Lock() {
	if m.wanted.Add(1) > 1 {
		<-m.handOver
	}
}

// Held reports whether anyone has the lock at this moment.
func (m *Mutex) Held() bool { return m.wanted.Load() > 0 }

// Unlock releases the lock, which must be held.
func (m *Mutex) Unlock() {
	switch waiters := m.wanted.Add(-1); {
	case waiters > 0:
		m.handOver <- struct{}{}
	case waiters < 0:
		panic("iomutex: unlock of an unlocked Mutex")
	}
}
