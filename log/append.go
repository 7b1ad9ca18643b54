package log

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/ottla-dev/ottla/log/internal/journal"
	"github.com/ottla-dev/ottla/log/internal/segment"
	"github.com/ottla-dev/ottla/protocol/record"
)

// Appended says where a batch is.
type Appended struct {
	BaseOffset, LastOffset int64
	Timestamp              int64 // the batch's greatest
	Duplicate              bool  // it was there already; the rest describes the original
}

// A tail is what an append needs to know. It holds while the writing lock does.
type tail struct {
	active    *segment.Segment
	end       int64
	lastEpoch int32
	policy    segment.Policy
	use       Use
	copied    int64 // see [Log.AppendCopied]
	journaled bool  // the topic's ottla.durability is disk
	hasToken  bool
}

func (l *Log) tail() (tail, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.status.err != nil {
		return tail{}, l.status.err
	}
	end := l.offsets.end
	return tail{
		active: l.segments.active(), end: end, lastEpoch: l.epochs.last(end), policy: l.settings.policy(),
		use: l.useLocked(), journaled: l.settings.Durable, hasToken: l.journal.token != 0,
	}, nil
}

// AppendGuarded gives a batch from a client its offsets and epoch, in place, and writes it. The batch
// must have passed [record.Admit]. Only a batch that opens a transaction needs a guard.
func (l *Log) AppendGuarded(b record.Batch, guard Guard, leaderEpoch int32) (Appended, error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	t, err := l.tail()
	if err != nil {
		return Appended{}, err
	}
	if int64(b.Size()) > t.policy.MaxBytes {
		return Appended{}, fmt.Errorf("%w: %d bytes, over %d", ErrBatchTooLarge, b.Size(), t.policy.MaxBytes)
	}
	original, duplicate, err := l.producers.Check(b, guard, t.end == 0)
	if err != nil {
		return Appended{}, err
	}
	if duplicate {
		return Appended{original.BaseOffset, original.LastOffset, original.Timestamp, true}, nil
	}
	return l.appendAtEnd(t, b, leaderEpoch)
}

// appendAtEnd writes a batch at the log's end.
func (l *Log) appendAtEnd(t tail, b record.Batch, leaderEpoch int32) (Appended, error) {
	if leaderEpoch < t.lastEpoch {
		return Appended{}, staleEpochError(leaderEpoch, t.lastEpoch)
	}
	b.SetBaseOffset(t.end)
	b.SetLeaderEpoch(leaderEpoch)
	if err := l.write(t, b[:b.Size()]); err != nil {
		return Appended{}, err
	}
	return Appended{BaseOffset: t.end, LastOffset: b.LastOffset(), Timestamp: b.MaxTimestamp()}, nil
}

// AppendReplicated writes batches as the leader of leaderEpoch sent them. It ignores a partial
// last batch and any of a later epoch. If one is damaged or out of order it writes none, and
// returns a [record.ErrCorrupt].
func (l *Log) AppendReplicated(data []byte, leaderEpoch int32) error {
	return l.AppendCopied(data, leaderEpoch, 0)
}

// AppendCopied is AppendReplicated for batches that the leader had appended by a time, in Unix
// milliseconds. They age from then, and not from their copying. 0 stands for now.
func (l *Log) AppendCopied(data []byte, leaderEpoch int32, appended int64) error {
	data, err := soundBatches(data, leaderEpoch)
	if err != nil || len(data) == 0 {
		return err
	}
	first, at := record.Batch(data), l.Offsets()
	if at.Start != at.End || first.BaseOffset() >= at.End || first.LastOffset() < at.End {
		return l.appendSound(data, appended)
	}
	// The leader's log starts inside this batch, and this one was reset to that start.
	if err := l.Reset(first.BaseOffset()); err != nil {
		return err
	}
	if err := l.appendSound(data, appended); err != nil {
		return err
	}
	l.SetHighWatermark(at.Start)
	return l.DeleteBefore(at.Start)
}

// soundBatches checks batches against each other, and returns those that are to be written.
func soundBatches(data []byte, leaderEpoch int32) ([]byte, error) {
	n, next, epoch := 0, int64(0), int32(noEpoch)
	for n < len(data) {
		b, _, err := record.Next(data[n:])
		if errors.Is(err, record.ErrShort) {
			break
		} else if err == nil {
			err = b.Verify()
		}
		if err != nil {
			return nil, fmt.Errorf("batch from the leader: %w", err)
		}
		if b.LeaderEpoch() > leaderEpoch {
			break
		}
		if err := follows(b, next, epoch); err != nil {
			return nil, err
		}
		n, next, epoch = n+b.Size(), b.LastOffset()+1, b.LeaderEpoch()
	}
	return data[:n], nil
}

// follows checks the fields that a batch's checksum does not cover.
func follows(b record.Batch, end int64, lastEpoch int32) error {
	if b.BaseOffset() < end || b.LastOffset() < b.BaseOffset() || b.LastOffset() == math.MaxInt64 ||
		b.LeaderEpoch() < lastEpoch {
		return fmt.Errorf("%w: offsets %d to %d of epoch %d cannot follow offset %d of epoch %d",
			record.ErrCorrupt, b.BaseOffset(), b.LastOffset(), b.LeaderEpoch(), end-1, lastEpoch)
	}
	return nil
}

func (l *Log) appendSound(data []byte, appended int64) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	t, err := l.tail()
	if err != nil {
		return err
	}
	if err := follows(data, t.end, t.lastEpoch); err != nil {
		return err
	}
	t.copied = appended
	return l.write(t, data)
}

// write appends whole batches, with one write for each segment that they go to.
func (l *Log) write(t tail, data []byte) error {
	dir := l.place.Load().dir
	if growth := t.active.Growth(len(data), t.policy); growth > 0 || dir.Host.Full() {
		if err := dir.claimRoom(t.use, growth); err != nil {
			return err
		}
		defer dir.Host.EndClaim(int64(growth))
	}
	if err := l.noteJumps(t, data); err != nil {
		return err
	}
	if t.journaled && !t.hasToken {
		if err := l.takeToken(); err != nil {
			return err
		}
	}
	now := nowMillis()
	appended := min(cmp.Or(t.copied, now), now)
	for len(data) > 0 {
		n := t.active.Fit(data, t.policy, appended)
		if n == 0 {
			// A segment starts where the last one ends, so that recovery can tell a lost tail.
			// Only a gap too wide for even an empty segment makes it start at the batch.
			sum := t.active.Summary()
			base := sum.Next
			if sum.Size == 0 {
				base = record.Batch(data).BaseOffset()
				l.noteUnsyncedName() // no entry will name the empty segment
			}
			next, err := l.roll(base)
			if err != nil {
				return err
			}
			t.active = next
			continue
		}
		t.active.Reserve(n)
		position, err := t.active.Append(data[:n], t.policy.IndexInterval, l.freshness(appended))
		if err != nil {
			// Part of the data may be there, and must not be found behind a later append.
			if trimErr := t.active.Trim(); trimErr != nil && !IsExhaustion(trimErr) {
				return l.fail(errors.Join(err, trimErr))
			}
			return l.check(err)
		}
		failures := dir.Journal.Failures()
		if entry := l.publish(data[:n], now); entry.Token != 0 {
			entry.Segment, entry.Position, entry.Data = t.active.Base(), position, data[:n]
			l.appendToJournal(dir.Journal, entry, failures)
		}
		data = data[n:]
	}
	return nil
}

// publish makes written batches known to readers. It returns their entry, if they are for the journal.
func (l *Log) publish(data []byte, now int64) journal.Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments.size += int64(len(data))
	l.unsaved.add(int64(len(data)), now)
	l.announceDueLocked()
	for len(data) > 0 {
		b := record.Batch(data)
		l.noteLocked(b[:b.Size()], now)
		data = data[b.Size():]
	}
	entry := l.journalEntryLocked()
	l.advanceSyncedLocked()
	l.requestSyncLocked()
	l.armFlushLocked()
	if l.unsaved.bytes >= checkpointBytes {
		l.requestLocked(jobCheckpoint)
	}
	return entry
}

// noteLocked is the one way in which a batch changes the log's state, live or in recovery.
func (l *Log) noteLocked(b record.Batch, now int64) {
	if ended, ok := l.producers.Apply(b, now); ok {
		l.endLocked(ended)
	}
	l.epochs = l.epochs.extend(b.LeaderEpoch(), b.BaseOffset(), l.offsets.end)
	l.offsets.end = b.LastOffset() + 1
}

// roll starts a new segment, without a sync. The caller holds the writing lock.
func (l *Log) roll(base int64) (*segment.Segment, error) {
	next, err := l.place.Load().createSegment(base, segment.LogSuffix)
	if err != nil {
		return nil, l.check(err)
	}
	l.snapshotProducers(base)
	l.mu.Lock()
	sealed := l.segments.active()
	l.mu.Unlock()
	sealed.Unreserve()
	l.mu.Lock()
	defer l.mu.Unlock()
	sealed.Seal()
	l.segments.all = append(l.segments.all, next)
	l.syncs.nameChanges++
	l.saveSoonLocked()
	return next, nil
}

// rollIfAt rolls for the sake of retention or compaction, unless the log has moved on from end.
func (l *Log) rollIfAt(end int64) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.mu.Lock()
	err := l.status.err
	wanted := err == nil && l.offsets.end == end && l.segments.active().Base() < end
	l.mu.Unlock()
	if wanted {
		_, err = l.roll(end)
	}
	return err
}

func (l *Log) snapshotProducers(base int64) {
	if l.snapshots == nil {
		l.snapshots = map[int64][]byte{}
	}
	l.snapshots[base], _ = l.producers.Snapshot()
}
