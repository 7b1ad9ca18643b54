package log

// Offsets are a log's log start offset, last stable offset, high watermark and log end offset, and how far
// it is durable. Start <= LastStable <= HighWatermark <= End.
type Offsets struct {
	Start, LastStable, HighWatermark int64
	// Synced is the end of what would survive a power cut, in the segments or in the journal.
	Synced int64
	// Flushed is the end of what flush.messages allows to be acknowledged. It equals End, except while that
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

// offsets are the fields behind [Offsets]. None is above end, and start <= highWatermark.
type offsets struct{ start, highWatermark, synced, flushed, end int64 }

// truncateTo sets the end, and lowers every other offset that is above it.
func (o *offsets) truncateTo(end int64) {
	*o = offsets{min(o.start, end), min(o.highWatermark, end), min(o.synced, end), min(o.flushed, end), end}
}

// raiseStart raises the log start offset, and the high watermark too if that would be below it.
func (o *offsets) raiseStart(start int64) {
	o.start = max(o.start, start)
	o.highWatermark = max(o.highWatermark, o.start)
}

// clamp returns the offset in the log that is nearest to the given one.
func (o *offsets) clamp(offset int64) int64 { return max(o.start, min(offset, o.end)) }

// Offsets returns the log's offsets as of one moment.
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

// SetHighWatermark moves the high watermark in either direction, but not beyond the log's start or end.
// Once it has passed a transaction's marker, that transaction no longer holds the last stable offset back,
// even if the high watermark falls again.
func (l *Log) SetHighWatermark(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	offset = l.offsets.clamp(offset)
	if offset != l.offsets.highWatermark {
		l.offsets.highWatermark = offset
		l.transactions.unreplicated = l.transactions.unreplicated.from(offset)
		l.unsaved.markChanged()
	}
}
