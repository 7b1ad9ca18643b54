package stepwise

import "golang.org/x/sys/unix"

// A Mapping is memory for one huge request or response, outside Go's heap. A heap allocation of that
// size would have to be zeroed. It would also start a garbage collection so far behind its goal that
// every goroutine which allocates must wait for it. A Mapping takes pages only as they are written, and
// Free returns them at once.
//
// The zero value holds nothing. Using its bytes after Free or after the next Move crashes the process.
type Mapping struct{ bytes []byte }

// Move copies data into a new mapping of size bytes, frees the old mapping, and returns the copy. data
// may be in the old mapping. If the operating system refuses a mapping, the copy is on the heap.
func (m *Mapping) Move(data []byte, size int) []byte {
	mapped, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	moved := mapped
	if err != nil {
		moved = make([]byte, size)
	}
	moved = moved[:Copy(moved, data)]
	m.Free()
	m.bytes = mapped
	return moved
}

// Free gives the memory back, and reports whether there was any.
func (m *Mapping) Free() bool {
	bytes := m.bytes
	m.bytes = nil
	if bytes == nil {
		return false
	}
	return unix.Munmap(bytes) == nil
}
