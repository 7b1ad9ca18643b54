package store

import (
	"maps"
	"slices"
	"sync"
)

// Mem is a Store in memory. Like a disk, it outlives the nodes that use it. After Close or PowerCut,
// every Sync fails until the next node calls Load.
type Mem struct {
	mu     sync.Mutex
	synced memTable
	staged []Update
	closed bool
}

// NewMem returns an empty store.
func NewMem() *Mem { return &Mem{synced: memTable{}} }

// Load implements [Store].
func (m *Mem) Load() (State, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		m.staged, m.closed = nil, false
	}
	return read(m.synced)
}

// Write implements [Store].
func (m *Mem) Write(u Update) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.staged = stage(m.staged, u)
}

// Sync implements [Store].
func (m *Mem) Sync() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	staged := m.staged
	m.staged = nil
	if m.closed {
		return errClosed
	}
	return write(m.synced, staged)
}

// Reserve implements [Store].
func (*Mem) Reserve(int) error { return nil }

// Close implements [Store].
func (m *Mem) Close() error {
	m.PowerCut()
	return nil
}

// PowerCut discards what has not been synced, and makes the running node's further syncs fail.
func (m *Mem) PowerCut() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.staged, m.closed = nil, true
}

type memTable map[string][]byte

func (t memTable) put(key, value []byte) error {
	t[string(key)] = value
	return nil
}

func (t memTable) drop(first, last []byte) error {
	maps.DeleteFunc(t, func(key string, _ []byte) bool {
		return key >= string(first) && key <= string(last)
	})
	return nil
}

func (t memTable) each(visit func(key, value []byte) error) error {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		if err := visit([]byte(key), t[key]); err != nil {
			return err
		}
	}
	return nil
}
