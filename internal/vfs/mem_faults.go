package vfs

import (
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Faults describe a disk that is failing. The zero value is a healthy disk.
type Faults struct {
	Under     string        // only paths that begin so are affected
	Ops       []Op          // only these operations are; all if there are none
	ErrorRate float64       // the share of them that fail with EIO
	MaxDelay  time.Duration // each takes a seeded time up to this
}

// Degrade is [Mem.Inject] with seeded errors and delays.
func (m *Mem) Degrade(f Faults) {
	m.Inject(func(op Op, path string) error {
		if !strings.HasPrefix(path, f.Under) || (len(f.Ops) > 0 && !slices.Contains(f.Ops, op)) {
			return nil
		}
		m.mu.Lock()
		fails, share := m.random.Float64() < f.ErrorRate, m.random.Float64()
		m.mu.Unlock()
		time.Sleep(time.Duration(share * float64(f.MaxDelay)))
		if fails {
			return syscall.EIO
		}
		return nil
	})
}

// Fill simulates another program that takes all of the volume but leave bytes. A write beyond those stores
// what fits and fails with ENOSPC, and deleting files makes room. A negative count frees the volume again.
func (m *Mem) Fill(leave int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.filled = leave >= 0
	if m.filled {
		m.share = m.root.usedBytes() + leave
	}
}

// room is how much the files may still grow.
func (m *Mem) room() int64 {
	limit := m.capacity
	if m.filled {
		limit = min(limit, m.share)
	}
	return max(0, limit-m.root.usedBytes())
}

// Rot flips one bit of a file, on the disk and in the page cache.
func (m *Mem) Rot(path string, position int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, node, err := (&processFS{mem: m}).resolve(path)
	if err != nil || node == nil || position < 0 || position >= int64(len(node.data)) {
		return &fs.PathError{Op: "rot", Path: path, Err: fs.ErrNotExist}
	}
	bit := byte(1) << m.random.IntN(8)
	node.data[position] ^= bit
	if position < int64(len(node.synced)) {
		node.synced[position] ^= bit
	}
	return nil
}
