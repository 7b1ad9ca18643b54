package log

import (
	"math"
	"time"
)

// A checkpoint costs about seven fsyncs, so it is written only when it saves a restart real work: at once
// after 256 MiB, 30 s after the first append if 1 MiB has gathered, and otherwise 10 minutes after it.
//
// Data that a flush setting or a caller has had synced also gets the 30 s. Until a checkpoint covers it, a
// recovery could take damage to it for a torn write.
const (
	checkpointBytes       = 256 << 20
	checkpointMediumBytes = 1 << 20
	checkpointMediumAge   = 30 * time.Second
	checkpointAge         = 10 * time.Minute
)

const never = math.MaxInt64

// unsaved describes what has changed in a log since its last checkpoint. The zero value means nothing.
type unsaved struct {
	touched bool  // anything has changed
	urgent  bool  // a checkpoint is due at once, as after a roll or a rebuilt index
	synced  bool  // some of the appended bytes were synced
	bytes   int64 // appended
	since   int64 // the time of the first of those appends
}

// markChanged notes a change that can wait for the next checkpoint, whenever that comes.
func (u *unsaved) markChanged() { u.touched = true }

// markUrgent notes a change that calls for a checkpoint at once.
func (u *unsaved) markUrgent() { u.touched, u.urgent = true, true }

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
	case u.bytes >= checkpointMediumBytes || u.synced:
		return u.since + checkpointMediumAge.Milliseconds()
	case u.bytes > 0:
		return u.since + checkpointAge.Milliseconds()
	}
	return never
}

func (u *unsaved) due() bool     { return u.dueAt() <= nowMillis() }
func (u *unsaved) changed() bool { return u.touched }

// announceDueLocked tells the host when the next checkpoint is due. It must follow every change that brings
// that time forward, because the host sweeps no log until one has said that it is due.
func (l *Log) announceDueLocked() { l.host().SweepAt(l.unsaved.dueAt()) }

// noteSyncedBytesLocked brings the checkpoint forward for data that is about to be synced.
func (l *Log) noteSyncedBytesLocked() {
	l.unsaved.synced = l.unsaved.bytes > 0
	l.announceDueLocked()
}

// saveSoonLocked has the next sweep take a checkpoint.
func (l *Log) saveSoonLocked() {
	l.unsaved.markUrgent()
	l.announceDueLocked()
}
