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

// Appended says where an appended batch is in the log.
type Appended struct {
	BaseOffset, LastOffset int64
	Timestamp              int64 // the batch's greatest timestamp
	Duplicate              bool  // the batch is a retry, and the other fields describe the original
}

// An appendState is what an append needs to know, copied from under mu. The active segment, the end and the
// epoch stay valid for as long as the writing lock is held.
type appendState struct {
	active           *segment.Segment
	end              int64 // the log end offset
	lastEpoch        int32
	policy           segment.Policy
	use              Use
	leaderAppendTime int64 // in Unix milliseconds, or 0 for now: see [Log.AppendCopied]
	journaled        bool  // the topic's ottla.durability is disk
	hasToken         bool
}

func (l *Log) appendState() (appendState, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.status.err != nil {
		return appendState{}, l.status.err
	}
	end := l.offsets.end
	return appendState{
		active: l.segments.active(), end: end, lastEpoch: l.epochs.last(end), policy: l.settings.policy(),
		use: l.useLocked(), journaled: l.settings.Durable, hasToken: l.journal.token != 0,
	}, nil
}

// AppendGuarded is the leader's append, like Kafka's appendAsLeader. It checks the producer's epoch and
// sequence, sets the base offset and the leader epoch in b itself, and writes b.
//
// The batch must have passed [record.Validate]. A batch that opens a transaction needs a guard from
// [Log.StartVerification]. For any other, the zero guard will do.
func (l *Log) AppendGuarded(b record.Batch, guard VerificationGuard, leaderEpoch int32) (Appended, error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	t, err := l.appendState()
	if err != nil {
		return Appended{}, err
	}
	if int64(b.Size()) > t.policy.MaxBytes {
		return Appended{}, fmt.Errorf("%w: %d bytes, over %d", ErrBatchTooLarge, b.Size(), t.policy.MaxBytes)
	}
	logIsNew := t.end == 0
	original, duplicate, err := l.producers.Check(b, guard, logIsNew)
	if err != nil {
		return Appended{}, err
	}
	if duplicate {
		return Appended{
			BaseOffset: original.BaseOffset, LastOffset: original.LastOffset, Timestamp: original.Timestamp,
			Duplicate: true,
		}, nil
	}
	return l.appendAtEnd(t, b, leaderEpoch)
}

// appendAtEnd assigns a batch its offsets and leader epoch, and writes it.
func (l *Log) appendAtEnd(t appendState, b record.Batch, leaderEpoch int32) (Appended, error) {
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

// AppendReplicated is the follower's append, like Kafka's appendAsFollower. It writes batches as the leader
// of leaderEpoch sent them, and ignores an incomplete last batch and batches of a later epoch. If a batch
// is damaged or out of order it writes none, and returns a [record.ErrCorrupt].
func (l *Log) AppendReplicated(data []byte, leaderEpoch int32) error {
	return l.AppendCopied(data, leaderEpoch, 0)
}

// AppendCopied is AppendReplicated with the time, in Unix milliseconds, by which the leader had appended
// the batches. Retention counts their age from then and not from the copy. 0 stands for now.
func (l *Log) AppendCopied(data []byte, leaderEpoch int32, appended int64) error {
	data, err := validBatches(data, leaderEpoch)
	if err != nil || len(data) == 0 {
		return err
	}
	first, at := record.Batch(data), l.Offsets()
	if at.Start != at.End || first.BaseOffset() >= at.End || first.LastOffset() < at.End {
		return l.appendValid(data, appended)
	}
	// This log is empty and was reset to the leader's log start offset, which lies inside the first batch.
	// Store the whole batch, and then move the start back to where it was.
	if err := l.Reset(first.BaseOffset()); err != nil {
		return err
	}
	if err := l.appendValid(data, appended); err != nil {
		return err
	}
	l.SetHighWatermark(at.Start)
	return l.DeleteBefore(at.Start)
}

// validBatches checks the checksums and the order of batches from the leader, and returns the prefix that
// is to be written.
func validBatches(data []byte, leaderEpoch int32) ([]byte, error) {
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
		if err := checkFollows(b, next, epoch); err != nil {
			return nil, err
		}
		n, next, epoch = n+b.Size(), b.LastOffset()+1, b.LeaderEpoch()
	}
	return data[:n], nil
}

// checkFollows checks that b can follow a log with the given end offset and last leader epoch. A batch's
// checksum covers neither its base offset nor its leader epoch.
func checkFollows(b record.Batch, end int64, lastEpoch int32) error {
	if b.BaseOffset() < end || b.LastOffset() < b.BaseOffset() || b.LastOffset() == math.MaxInt64 ||
		b.LeaderEpoch() < lastEpoch {
		return fmt.Errorf("%w: offsets %d to %d of epoch %d cannot follow offset %d of epoch %d",
			record.ErrCorrupt, b.BaseOffset(), b.LastOffset(), b.LeaderEpoch(), end-1, lastEpoch)
	}
	return nil
}

func (l *Log) appendValid(data []byte, appended int64) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	t, err := l.appendState()
	if err != nil {
		return err
	}
	if err := checkFollows(data, t.end, t.lastEpoch); err != nil {
		return err
	}
	t.leaderAppendTime = appended
	return l.write(t, data)
}

// write appends whole batches, with one write for each segment that they go to, and gives the journal a
// copy if the topic uses it. The caller holds the writing lock.
func (l *Log) write(t appendState, data []byte) error {
	dir := l.partitionDir.Load().logDir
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
		if err := l.createToken(); err != nil {
			return err
		}
	}
	now := nowMillis()
	appended := min(cmp.Or(t.leaderAppendTime, now), now)
	for len(data) > 0 {
		n := t.active.Fit(data, t.policy, appended)
		if n == 0 {
			// The active segment takes no more, so roll. A new segment starts where the last one ends,
			// which lets recovery notice that the end of a segment was lost. It starts at the batch only if
			// the gap before that is too wide for the 32-bit offsets of an empty segment's index.
			sum := t.active.Summary()
			base := sum.Next
			if sum.Size == 0 {
				base = record.Batch(data).BaseOffset()
				// No journal entry will name the empty segment, so a replay could not create it again.
				l.requireDirSync()
			}
			next, err := l.roll(base)
			if err != nil {
				return err
			}
			t.active = next
			continue
		}
		t.active.Preallocate(n)
		position, err := t.active.Append(data[:n], t.policy.IndexInterval, l.freshness(appended))
		if err != nil {
			// Part of the data may have been written. Remove it, so that no recovery finds it behind a
			// later, shorter append.
			if trimErr := t.active.TruncateFile(); trimErr != nil && !IsExhaustion(trimErr) {
				return l.fail(errors.Join(err, trimErr))
			}
			return l.failUnlessExhausted(err)
		}
		// This must be read before publish chooses the entry's kind: see [journal.Journal.Append].
		failures := dir.Journal.Failures()
		entry := l.publish(data[:n], now)
		if entry.Token != 0 {
			entry.Segment, entry.Position, entry.Data = t.active.Base(), position, data[:n]
			l.appendToJournal(dir.Journal, entry, failures)
		}
		data = data[n:]
	}
	return nil
}

// publish makes written batches visible to readers, and requests the syncs and the checkpoint that they
// call for. It returns their journal entry, or the zero Entry if they are not to be journaled.
func (l *Log) publish(data []byte, now int64) journal.Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments.size += int64(len(data))
	l.unsaved.add(int64(len(data)), now)
	l.announceDueLocked()
	for len(data) > 0 {
		b := record.Batch(data)
		l.applyBatchLocked(b[:b.Size()], now)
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

// applyBatchLocked updates the producers, the leader epochs and the log end offset for one batch. Appends
// and recovery share it.
func (l *Log) applyBatchLocked(b record.Batch, now int64) {
	if ended, ok := l.producers.Apply(b, now); ok {
		l.endTransactionLocked(ended)
	}
	l.epochs = l.epochs.extend(b.LeaderEpoch(), b.BaseOffset(), l.offsets.end)
	l.offsets.end = b.LastOffset() + 1
}

// roll starts a new segment, without a sync. The caller holds the writing lock.
func (l *Log) roll(base int64) (*segment.Segment, error) {
	next, err := l.partitionDir.Load().createSegment(base, segment.LogSuffix)
	if err != nil {
		return nil, l.failUnlessExhausted(err)
	}
	l.snapshotProducers(base)
	l.mu.Lock()
	sealed := l.segments.active()
	l.mu.Unlock()
	sealed.ReleasePreallocated()
	l.mu.Lock()
	defer l.mu.Unlock()
	sealed.Seal()
	l.segments.all = append(l.segments.all, next)
	l.syncs.dirChanges++
	l.saveSoonLocked()
	return next, nil
}

// rollIfAt rolls for retention or compaction. It does nothing unless the log still ends at end and the
// active segment begins below that.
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

// snapshotProducers keeps the producer state for the .snapshot file of the segment that starts at base. The
// next checkpoint writes the file.
func (l *Log) snapshotProducers(base int64) {
	if l.snapshots == nil {
		l.snapshots = map[int64][]byte{}
	}
	l.snapshots[base], _ = l.producers.Snapshot()
}
