package segment

import (
	"fmt"
	"path/filepath"
	"strconv"
)

// The endings of a segment's files.
const (
	LogSuffix       = ".log"
	IndexSuffix     = ".index"
	TimeIndexSuffix = ".timeindex"
	TxnIndexSuffix  = ".txnindex"
	SnapshotSuffix  = ".snapshot"
	CleanedSuffix   = ".log.cleaned" // compaction's output, until it replaces its sources
)

const nameDigits = 20

// Path names one file of the segment that starts at base.
func Path(dir string, base int64, suffix string) string {
	return filepath.Join(dir, fmt.Sprintf("%0*d%s", nameDigits, base, suffix))
}

// ParseName splits a file name that starts with a base offset.
func ParseName(name string) (base int64, suffix string, ok bool) {
	if len(name) <= nameDigits || name[nameDigits] != '.' {
		return 0, "", false
	}
	n, err := strconv.ParseUint(name[:nameDigits], 10, 63)
	if err != nil {
		return 0, "", false
	}
	return int64(n), name[nameDigits:], true
}
