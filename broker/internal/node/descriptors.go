package node

import (
	"math"
	"syscall"
)

// connectionDescriptors is how many of the process's file descriptors clients may take. The logs
// keep up to half open, but at most 65,535, and a sixteenth is left for the other nodes and the rest.
func connectionDescriptors() int64 {
	limit := syscall.Rlimit{Cur: 256}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	all := int64(min(limit.Cur, math.MaxInt32))
	return all - min(all/2, math.MaxUint16) - all/16
}
