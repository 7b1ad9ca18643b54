package vfs

// A Mutex is a lock that may be held across I/O. A goroutine that waits for a [sync.Mutex]
// stops the fake clock of testing/synctest, so a slow simulated disk would never finish;
// one that waits for a channel does not. Copies share the lock. The zero value is unusable.
type Mutex struct{ held chan struct{} }

// NewMutex returns an unlocked Mutex.
func NewMutex() Mutex { return Mutex{held: make(chan struct{}, 1)} }

// Lock waits for the lock. Waiters get it in order of arrival.
func (m Mutex) Lock() { m.held <- struct{}{} }

// Held reports whether anyone has the lock at this moment.
func (m Mutex) Held() bool { return len(m.held) > 0 }

// Unlock releases the lock, which must be held.
func (m Mutex) Unlock() {
	select {
	case <-m.held:
	default:
		panic("vfs: unlock of an unlocked Mutex")
	}
}
