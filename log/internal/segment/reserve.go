package segment

import "github.com/ottla-dev/ottla/internal/vfs"

// Large appends cost less in disk space that was set aside for them. A segment asks for a quarter
// more than it holds, which bounds the space that is taken and not used.
const (
	reserveFromSize   = 1 << 20
	reserveFromAppend = 4 << 10
	maxReserved       = 8 << 20
)

// Growth is the disk space that an append of length bytes takes, in whole blocks. So most small appends
// take none. Only the segment's writer may ask.
func (s *Segment) Growth(length int, p Policy) int {
	room := int(-s.summary.Size & (vfs.BlockSize - 1))
	if s.summary.Size+int64(length) > p.MaxBytes { // it begins a new file
		room = 0
	}
	return (length - room + vfs.BlockSize - 1) / vfs.BlockSize * vfs.BlockSize
}

// Reserve prepares for an append of length bytes, and for more like it.
func (s *Segment) Reserve(length int) {
	if length < reserveFromAppend {
		return
	}
	size := s.Summary().Size
	end := size + int64(length)
	if size < reserveFromSize || end <= s.reserved {
		return
	}
	s.reserved = end + min(size/4, maxReserved)
	if fd, err := s.data.acquire(0); err == nil { // or the append fails too
		defer s.data.release()
		fd.Reserve(size, s.reserved-size)
	}
}

// Unreserve gives back the space beyond the last batch, which an earlier process may have reserved.
// If that fails, the space comes back when the segment is deleted.
func (s *Segment) Unreserve() {
	size := s.Summary().Size
	if size < reserveFromSize {
		return
	}
	if fd, err := s.data.acquire(0); err == nil {
		defer s.data.release()
		_ = fd.Truncate(size)
	}
}
