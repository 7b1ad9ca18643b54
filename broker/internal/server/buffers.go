package server

import (
	"math/bits"
	"sync"
	"unsafe"
)

// Pooled buffers have a power of two as their size, from 4 KiB to 16 MiB.
const (
	smallestShift  = 12
	largestShift   = 24
	smallestBuffer = 1 << smallestShift
)

// bufferPools has a pool for each buffer size. A pool stores a pointer to the buffer's first byte,
// because putting a slice into a sync.Pool would allocate.
var bufferPools [largestShift - smallestShift + 1]sync.Pool

// bufferSize is the capacity of the buffer that takeBuffer returns for size.
func bufferSize(size int) int {
	if size > 1<<largestShift {
		return size
	}
	return 1 << max(bits.Len(uint(size-1)), smallestShift)
}

// takeBuffer returns an empty buffer with room for size bytes.
func takeBuffer(size int) []byte {
	shift := max(bits.Len(uint(size-1)), smallestShift)
	if shift > largestShift {
		return make([]byte, 0, size)
	}
	if first, ok := bufferPools[shift-smallestShift].Get().(*byte); ok {
		return unsafe.Slice(first, 1<<shift)[:0]
	}
	return make([]byte, 0, 1<<shift)
}

// recycleBuffer returns a buffer to its pool. Nothing may refer to the buffer afterwards.
func recycleBuffer(buffer []byte) {
	shift := bits.Len(uint(cap(buffer))) - 1
	if shift >= smallestShift && shift <= largestShift {
		bufferPools[shift-smallestShift].Put(unsafe.SliceData(buffer))
	}
}
