package log

import (
	"fmt"
	"iter"
	"slices"
	"sort"

	"github.com/ottla-dev/ottla/log/internal/checkpoint"
	"github.com/ottla-dev/ottla/protocol/record"
)

// noEpoch is Kafka's undefined leader epoch.
const noEpoch = -1

// An epochTable says where each leader epoch began, like Kafka's LeaderEpochFileCache (KIP-101). Epochs and
// offsets both rise. Only the last epoch can be without batches. Elements are never overwritten, so a
// reader can use the slice after it has released the log's lock.
type epochTable []checkpoint.EpochStart

// before returns the epochs that began below offset.
func (t epochTable) before(offset int64) epochTable {
	n := len(t)
	for n > 0 && t[n-1].Offset >= offset {
		n--
	}
	return t[:n]
}

// last is the newest epoch that began below offset.
func (t epochTable) last(offset int64) int32 {
	t = t.before(offset)
	if len(t) > 0 {
		return t[len(t)-1].Epoch
	}
	return noEpoch
}

// previous is the epoch before the last one.
func (t epochTable) previous() int32 {
	if len(t) < 2 {
		return noEpoch
	}
	return t[len(t)-2].Epoch
}

// at is the epoch in which offset was written.
func (t epochTable) at(offset int64) int32 {
	if n := sort.Search(len(t), func(i int) bool { return t[i].Offset > offset }); n > 0 {
		return t[n-1].Epoch
	}
	return noEpoch
}

// extend records a batch of epoch at offset, in a log that ends at end. It first drops a last epoch that
// has no batches.
func (t epochTable) extend(epoch int32, offset, end int64) epochTable {
	t = t.before(end)
	if epoch > t.last(end) {
		return append(slices.Clip(t), checkpoint.EpochStart{Epoch: epoch, Offset: offset})
	}
	return t
}

// from drops the epochs that ended below start. It keeps the one that ended exactly there, so
// that a log whose records have all expired still knows its last epoch.
func (t epochTable) from(start int64) epochTable {
	return t[max(0, len(t.before(start))-1):]
}

// text is Kafka's leader-epoch-checkpoint.
func (t epochTable) text() []byte {
	text := fmt.Appendf(nil, "0\n%d\n", len(t))
	for _, e := range t {
		text = fmt.Appendf(text, "%d %d\n", e.Epoch, e.Offset)
	}
	return text
}

// BeginEpoch records that this broker leads in epoch from the log end offset on, and returns the offset at
// which the epoch starts.
//
// It does no I/O. An epoch without batches need not survive a restart, because no follower can have a batch
// of it either.
func (l *Log) BeginEpoch(epoch int32) (startOffset int64, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.status.err != nil {
		return 0, l.status.err
	}
	if last := l.epochs.last(l.offsets.end); epoch < max(0, last) {
		return 0, staleEpochError(epoch, last)
	}
	l.epochs = l.epochs.extend(epoch, l.offsets.end, l.offsets.end)
	return l.epochs[len(l.epochs)-1].Offset, nil
}

func staleEpochError(epoch, last int32) error {
	return fmt.Errorf("leader epoch %d cannot follow the log's epoch %d", epoch, last)
}

// LastEpoch is the leader epoch of the last batch, even an expired one, or -1.
func (l *Log) LastEpoch() int32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs.last(l.offsets.end)
}

// LastEpochs yields the last n leader epochs that have batches, each with its first offset, in order.
func (l *Log) LastEpochs(n int) iter.Seq2[int32, int64] {
	l.mu.Lock()
	defer l.mu.Unlock()
	epochs := l.epochs.before(l.offsets.end)
	epochs = slices.Clone(epochs[max(0, len(epochs)-n):])
	return func(yield func(int32, int64) bool) {
		for _, e := range epochs {
			if !yield(e.Epoch, e.Offset) {
				return
			}
		}
	}
}

// TruncateImpossibleEpoch removes the last batch if it alone has a leader epoch above the partition's
// current one. No checksum covers that field, so a recovery takes a damaged value for the start of an
// epoch. The log could then neither lead nor follow, and would win an election that compares logs.
func (l *Log) TruncateImpossibleEpoch(current int32) error {
	l.mu.Lock()
	epochs, end := l.epochs.before(l.offsets.end), l.offsets.end
	l.mu.Unlock()
	if epochs.last(end) <= current || epochs.previous() > current {
		return nil
	}
	start := epochs[len(epochs)-1].Offset
	records, err := l.Read(start, 1, ToEnd, AtLeastOneBatch)
	defer records.Release()
	if err != nil || records.Length == 0 {
		return err
	}
	header := make(record.Batch, record.HeaderSize)
	if err := records.ReadAt(header, records.Position); err != nil {
		return l.failUnlessExhausted(err)
	}
	if header.LastOffset()+1 < end {
		return nil // several batches agree on the epoch, so it is the metadata that is wrong
	}
	l.logger.Warn("cutting the last batch of the log, whose leader epoch is damaged",
		"offset", start, "epoch", epochs.last(end), "current_epoch", current)
	return l.Truncate(start)
}

// EpochAt is the leader epoch in which offset was or will be written, or -1.
func (l *Log) EpochAt(offset int64) int32 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs.at(min(offset, l.offsets.end))
}

// epochStarts returns the first offset of every leader epoch but 0. Compaction keeps the batches there.
func (l *Log) epochStarts() (offsets []int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.epochs {
		if e.Epoch > 0 {
			offsets = append(offsets, e.Offset)
		}
	}
	return offsets
}

// EpochEnd answers OffsetForLeaderEpoch (KIP-279). It returns the greatest known epoch up to the given one,
// and the offset at which that ends. An epoch older than all known ones ends where the first begins. For
// one newer than all, it returns -1 and -1.
func (l *Log) EpochEnd(epoch int32) (found int32, end int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs.endOf(epoch, l.offsets)
}

// EpochEndForFollower is EpochEnd for a follower, which may safely truncate too much but never too little.
// The two differ for an epoch older than all known ones. A copy of a compacted log does not know the epochs
// between its log start offset and its first batch, so it answers with the log start offset.
func (l *Log) EpochEndForFollower(epoch int32) (found int32, end int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// A log that starts at 0 has the first batch of every epoch but 0, so it needs no such caution.
	if t := l.epochs; len(t) > 0 && 0 <= epoch && epoch < t[0].Epoch && l.offsets.start > 0 {
		return epoch, l.offsets.start
	}
	return l.epochs.endOf(epoch, l.offsets)
}

func (t epochTable) endOf(epoch int32, log offsets) (found int32, end int64) {
	next := sort.Search(len(t), func(i int) bool { return t[i].Epoch > epoch })
	switch {
	case epoch < 0 || len(t) == 0 || epoch > t[len(t)-1].Epoch:
		return noEpoch, -1
	case next == len(t):
		return epoch, log.end
	case next > 0:
		epoch = t[next-1].Epoch
	}
	return epoch, max(t[next].Offset, log.start)
}
