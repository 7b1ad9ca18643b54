// Package stepwise copies and checksums byte slices of any size without stopping the process.
//
// Go cannot interrupt one copy or one checksum, since both are assembly. For 100 MB that can take a
// second when the pages are new to the process. Meanwhile the collector waits for that goroutine on
// another processor, or with the world stopped, so the node answers no heartbeat and is taken for dead.
// These functions let other goroutines run between steps.
package stepwise

import (
	"hash/crc32"
	"runtime"
)

const (
	// whole is above what producers send with their default settings, so their batches are not split.
	whole = 2 << 20
	step  = 256 << 10
)

// each calls do for consecutive ranges that cover length.
func each(length int, do func(from, to int)) {
	from := 0
	for ; length > whole && length-from > step; from += step {
		do(from, from+step)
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

// Grow returns data with room for n more bytes. If that takes a new array, it has no more room.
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
	if end <= whole {
		return append(dst, src...)
	}
	if end > cap(dst) {
		dst = Grow(dst, max(len(src), len(dst)/2))
	}
	Copy(dst[len(dst):end], src)
	return dst[:end]
}

// Touch has the operating system provide the pages of a large buffer, before a routine that cannot be
// split fills it. It may overwrite the buffer.
func Touch(buffer []byte) {
	if len(buffer) > whole {
		each(len(buffer), func(from, to int) { clear(buffer[from:to]) })
	}
}

// Checksum is [crc32.Checksum].
func Checksum(data []byte, table *crc32.Table) (sum uint32) {
	each(len(data), func(from, to int) { sum = crc32.Update(sum, table, data[from:to]) })
	return sum
}
