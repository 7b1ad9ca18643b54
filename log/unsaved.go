package log

import (
	"math"
	"time"
)

// A checkpoint costs some seven fsyncs, so it is taken only when enough has gathered that a
// restart would notice: a lot, or a fair amount some time ago, or anything long ago.
// Data that was synced counts as a fair amount: beyond a checkpoint, damage passes for a torn end.
const (
	checkpointBytes     = 256 << 20
	checkpointFairBytes = 1 << 20
	checkpointFairAge   = 30 * time.Second
	checkpointAge       = 10 * time.Minute
)

const never = math.MaxInt64

// unsaved is how far a log has moved on from its checkpoint. The zero value means not at all.
type unsaved struct {
	touched bool
	urgent  bool // a segment was rolled or an index rebuilt
	synced  bool // some of the bytes were
	bytes   int64
	since   int64 // when the first of them was appended
}

// touch notes a change that can wait for whatever checkpoint comes next.
func (u *unsaved) touch() { u.touched = true }

// urge notes a change that calls for a checkpoint at once.
func (u *unsaved) urge() { u.touched, u.urgent = true, true }

// add notes appended bytes.
func (u *unsaved) add(bytes, now int64) {
	if u.bytes == 0 {
		u.since = now
	}
	u.touched = true
	u.bytes += bytes
}

// dueAt is when a checkpoint should be taken if nothing more happens.
func (u *unsaved) dueAt() int64 {
	switch {
	case u.urgent || u.bytes >= checkpointBytes:
		return 0
	case u.bytes >= checkpointFairBytes || u.synced:
		return u.since + checkpointFairAge.Milliseconds()
	case u.bytes > 0:
		return u.since + checkpointAge.Milliseconds()
	}
	return never
}

func (u *unsaved) due() bool     { return u.dueAt() <= nowMillis() }
func (u *unsaved) changed() bool { return u.touched }

// announceDueLocked must follow whatever brings a log's checkpoint forward. Sweeps look at no log
// until one is due.
func (l *Log) announceDueLocked() { l.host().SweepAt(l.unsaved.dueAt()) }

// noteSyncedBytesLocked brings the checkpoint forward for data that is about to be synced.
func (l *Log) noteSyncedBytesLocked() {
	l.unsaved.synced = l.unsaved.bytes > 0
	l.announceDueLocked()
}

// saveSoonLocked has the next sweep take a checkpoint.
func (l *Log) saveSoonLocked() {
	l.unsaved.urge()
	l.announceDueLocked()
}
