package log

// compactionMarks are what a checkpoint keeps of the cleaner's progress.
type compactionMarks struct {
	Cleaned int64 // below it, no key occurs twice
	// The first tombstone that is left below Cleaned, and when it may go; 0 if there is none.
	Tombstone, Horizon int64
}

type compactionState struct {
	marks        compactionMarks
	removalLimit int64
}

// CleanedOffset is how far this replica has been compacted.
func (l *Log) CleanedOffset() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(l.compaction.marks.Cleaned, l.start)
}

// SetRemovalLimit keeps the tombstones at and above offset, however old. The caller passes the
// lowest CleanedOffset of all replicas: one that has not compacted past a tombstone may still hold
// the value, and would never hear of its deletion. There is no limit until the first call.
func (l *Log) SetRemovalLimit(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.compaction.removalLimit = offset
}
