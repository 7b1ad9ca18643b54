// Package stepwise copies and checksums very large byte slices without pausing the whole process.
//
// Go cannot preempt a goroutine inside one copy or one checksum, because both are written in assembly.
// For 100 MB of pages that are new to the process, one call can take a second. If the garbage collector
// needs to stop that goroutine meanwhile, it waits on another processor, or with all goroutines
// stopped. The node then answers no heartbeats and is taken for dead. These functions work in steps of
// 256 KiB, and let other goroutines run between the steps.
package stepwise

import (
	"hash/crc32"
	"runtime"
)

const (
	// maxUnsplitBytes is the largest slice that is handled in one step. It is more than producers send
	// with their default settings, so their batches are not split.
	maxUnsplitBytes = 2 << 20
	stepBytes       = 256 << 10
)

// each calls do for consecutive ranges that cover length.
func each(length int, do func(from, to int)) {
	from := 0
	for ; length > maxUnsplitBytes && length-from > stepBytes; from += stepBytes {
		do(from, from+stepBytes)
		runtime.Gosched()
	}
	do(from, length)
}

// Copy is the built-in copy, for slices that do not overlap or whose dst begins first.
func Copy(dst, src []byte) int {
	n := min(len(dst), len(src))
	each(n, func(from, to int) { copy(dst[from:to], src[from:to]) })
	return n
}

// Grow returns data with capacity for n more bytes. If it has to allocate, it allocates exactly that
// much.
func Grow(data []byte, n int) []byte {
	if cap(data)-len(data) >= n {
		return data
	}
	grown := make([]byte, len(data), len(data)+n)
	Copy(grown, data)
	return grown
}

// Append is the built-in append.
func Append(dst, src []byte) []byte {
	end := len(dst) + len(src)
	if end <= maxUnsplitBytes {
		return append(dst, src...)
	}
	if end > cap(dst) {
		dst = Grow(dst, max(len(src), len(dst)/2))
	}
	Copy(dst[len(dst):end], src)
	return dst[:end]
}

// Touch makes the operating system provide the pages of a large buffer. Call it before a routine that
// fills the buffer and cannot be split into steps. It may overwrite the buffer.
func Touch(buffer []byte) {
	if len(buffer) > maxUnsplitBytes {
		each(len(buffer), func(from, to int) { clear(buffer[from:to]) })
	}
}

// Checksum is [crc32.Checksum].
func Checksum(data []byte, table *crc32.Table) (sum uint32) {
	each(len(data), func(from, to int) { sum = crc32.Update(sum, table, data[from:to]) })
	return sum
}
