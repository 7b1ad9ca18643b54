package stepwise

import "golang.org/x/sys/unix"

// A Mapping is memory for one huge frame, outside of Go's heap. On the heap it would have to be
// zeroed, and would start a collection that is so far behind that every goroutine which allocates
// must wait for it. A Mapping takes pages only as they are written, and gives them back at once.
//
// The zero value holds nothing. Touching its bytes after Free ends the process.
type Mapping struct{ bytes []byte }

// Move returns a copy of data with room for size bytes, and frees the earlier memory, in which data
// may lie. If the system refuses a mapping, the copy is on the heap.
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
	return bytes != nil && unix.Munmap(bytes) == nil
}
