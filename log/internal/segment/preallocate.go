package segment

import "github.com/ottla-dev/ottla/internal/vfs"

// Large appends are cheaper in preallocated space. A segment preallocates a quarter of its size, up to
// maxPreallocated, which bounds the space that is allocated and unused.
const (
	preallocateFromSize   = 1 << 20
	preallocateFromAppend = 4 << 10
	maxPreallocated       = 8 << 20
)

// Growth returns the disk space that an append of length bytes takes, in whole blocks. For most small
// appends that is 0. Only the segment's writer may call it.
func (s *Segment) Growth(length int, p Policy) int {
	room := int(-s.summary.Size & (vfs.BlockSize - 1))
	if s.summary.Size+int64(length) > p.MaxBytes { // it begins a new file
		room = 0
	}
	return (length - room + vfs.BlockSize - 1) / vfs.BlockSize * vfs.BlockSize
}

// Preallocate requests disk space for an append of length bytes and for those that follow, if the append
// and the segment are large enough.
func (s *Segment) Preallocate(length int) {
	if length < preallocateFromAppend {
		return
	}
	size := s.Summary().Size
	end := size + int64(length)
	if size < preallocateFromSize || end <= s.preallocated {
		return
	}
	s.preallocated = end + min(size/4, maxPreallocated)
	if fd, err := s.data.acquire(0); err == nil { // on an error the append fails too
		defer s.data.release()
		fd.Reserve(size, s.preallocated-size)
	}
}

// ReleasePreallocated frees the space beyond the last batch, which an earlier process may have preallocated
// too. If that fails, the space is freed when the segment is deleted.
func (s *Segment) ReleasePreallocated() {
	size := s.Summary().Size
	if size < preallocateFromSize {
		return
	}
	if fd, err := s.data.acquire(0); err == nil {
		defer s.data.release()
		_ = fd.Truncate(size)
	}
}
