package log

// Offsets are the marks in a log. Start <= LastStable <= HighWatermark <= End.
type Offsets struct {
	Start, LastStable, HighWatermark int64
	// Synced is the end of what a power cut cannot take.
	Synced int64
	// Flushed is the end that flush.messages lets be acknowledged. It is End, except while that
	// setting demands a sync.
	Flushed int64
	End     int64
}

// A Limit says how far a reader may see.
type Limit int

// The limits of followers, consumers and read_committed consumers.
const (
	ToEnd Limit = iota
	ToHighWatermark
	ToLastStable
)

// offsets are the marks that a log keeps. None is above end, and start <= highWatermark.
type offsets struct{ start, highWatermark, synced, flushed, end int64 }

// cutAt lowers every mark to a new end.
func (o *offsets) cutAt(end int64) {
	*o = offsets{min(o.start, end), min(o.highWatermark, end), min(o.synced, end), min(o.flushed, end), end}
}

// raiseStart takes the high watermark along.
func (o *offsets) raiseStart(start int64) {
	o.start = max(o.start, start)
	o.highWatermark = max(o.highWatermark, o.start)
}

// clamp returns the offset in the log that is nearest to the given one.
func (o *offsets) clamp(offset int64) int64 { return max(o.start, min(offset, o.end)) }

// Offsets returns the log's marks as of one moment.
func (l *Log) Offsets() Offsets {
	l.mu.Lock()
	defer l.mu.Unlock()
	o := &l.offsets
	return Offsets{
		Start: o.start, LastStable: l.lastStableLocked(), HighWatermark: o.highWatermark,
		Synced: o.synced, Flushed: o.flushed, End: o.end,
	}
}

func (l *Log) limitLocked(limit Limit) int64 {
	switch limit {
	case ToEnd:
		return l.offsets.end
	case ToLastStable:
		return l.lastStableLocked()
	}
	return l.offsets.highWatermark
}

// SetHighWatermark moves the high watermark, in either direction, as far as the log allows.
// A transaction whose marker it has once passed no longer holds the last stable offset back.
func (l *Log) SetHighWatermark(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	offset = l.offsets.clamp(offset)
	if offset != l.offsets.highWatermark {
		l.offsets.highWatermark = offset
		l.transactions.unreplicated = l.transactions.unreplicated.from(offset)
		l.unsaved.touch()
	}
}
