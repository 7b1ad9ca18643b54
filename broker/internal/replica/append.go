package replica

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/internal/wait"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/protocol/record"
)

// Acks says which replicas must have a write before it is acknowledged.
type Acks uint8

const (
	// AcksLeader is Kafka's acks=1, and acks=0.
	AcksLeader Acks = iota
	// AcksAll is Kafka's acks=all, which waits for the high watermark.
	AcksAll
)

// A PendingWrite is a write that the leader has made, and that may not be acknowledged until the replicas
// have caught up with it. It holds what Kafka's DelayedProduce keeps for one partition.
type PendingWrite struct {
	LeaderEpoch    int32 // the write can be acknowledged only in this epoch
	RequiredOffset int64 // the offset that the replicas must reach
	Acks           Acks
}

// A Written describes an append.
type Written struct {
	log.Appended
	Pending       PendingWrite
	LogStart      int64
	AcksSatisfied bool // the write may be acknowledged at once, with no wait for Pending
}

// Append writes a batch as the leader. The batch must have passed [record.Validate]. Unless leaderEpoch is
// AnyEpoch, it must be the current one.
//
// Append does not wait for other replicas: for that, pass Written.Pending to [Partition.Await]. After
// NOT_ENOUGH_REPLICAS nothing was written. After NOT_LEADER_OR_FOLLOWER the batch may be in the log.
func (p *Partition) Append(batch record.Batch, leaderEpoch int32, acks Acks, now time.Time) (Written, error) {
	return p.AppendGuarded(batch, log.VerificationGuard{}, leaderEpoch, acks, now)
}

// AppendGuarded is Append for a batch that may open a transaction. The verification guard comes from
// [Partition.StartVerification].
func (p *Partition) AppendGuarded(batch record.Batch, guard log.VerificationGuard, leaderEpoch int32, acks Acks,
	now time.Time,
) (Written, error) {
	return p.append(nil, batch, guard, leaderEpoch, acks, now)
}

// append is the path of every batch but markers. It wakes the followers at the end of burst, or at once if
// burst is nil.
func (p *Partition) append(burst *Burst, batch record.Batch, guard log.VerificationGuard, leaderEpoch int32, acks Acks,
	now time.Time,
) (Written, error) {
	w, err := p.beginAppend(burst, leaderEpoch, acks)
	if err != nil {
		return Written{}, err
	}
	appended, err := w.log.AppendGuarded(batch, guard, w.leaderEpoch)
	if errors.Is(err, log.ErrTransactionState) && batch.IsTransactional() {
		err = errMarkerDuringVerification
	}
	if err != nil {
		return Written{}, p.endWrite(w, err)
	}
	return p.endAppend(burst, appended, leaderEpoch, acks, now)
}

// beginAppend takes the write turn. If appends are paused for a handover, it first waits for the pause to
// end.
func (p *Partition) beginAppend(burst *Burst, leaderEpoch int32, acks Acks) (write, error) {
	for {
		w, err := p.beginWrite(func() error { return p.appendableLocked(leaderEpoch, acks) })
		if !errors.Is(err, errPaused) {
			return w, err
		}
		if burst != nil {
			// The handover waits for the followers to catch up, so they must hear of the earlier appends.
			burst.End()
		}
		p.awaitPauseEnd()
	}
}

// endAppend releases the write turn after a successful write, and tells followers and readers of the batch.
func (p *Partition) endAppend(burst *Burst, appended log.Appended, leaderEpoch int32, acks Acks,
	now time.Time,
) (Written, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.endWriteLocked()
	// The role may have changed during the write. If this replica also leads the new epoch, an append in
	// AnyEpoch still succeeds: the epoch began only after the write, so the batch is in the log that it
	// began with.
	if p.leading == nil || leaderEpoch != AnyEpoch && leaderEpoch != p.state.LeaderEpoch || p.appendsStoppedLocked() {
		return Written{}, kerr.NotLeaderForPartition
	}
	if !appended.Duplicate {
		p.leading.appended(appended.BaseOffset, appended.LastOffset+1, now)
		if burst != nil && len(p.leading.followers) > 0 {
			burst.partitions = append(burst.partitions, p)
			p.notifyLocked(AppendedInBurst)
		} else {
			p.notifyLocked(Appended)
		}
		p.advanceHighWatermarkLocked(now)
	}
	if acks == AcksLeader {
		p.leading.leaderAckedEnd = max(p.leading.leaderAckedEnd, appended.LastOffset+1)
	}
	// A duplicate waits like a new write: the original may not be replicated yet.
	pending := PendingWrite{LeaderEpoch: p.state.LeaderEpoch, RequiredOffset: appended.LastOffset + 1, Acks: acks}
	offsets := p.log.Offsets()
	return Written{
		Appended:      appended,
		Pending:       pending,
		LogStart:      offsets.Start,
		AcksSatisfied: pending.satisfiedBy(p.leading, offsets),
	}, nil
}

// Writable returns the error that Append would be refused with now, if any.
func (p *Partition) Writable(leaderEpoch int32, acks Acks) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.writableLocked(leaderEpoch, acks)
}

func (p *Partition) writableLocked(leaderEpoch int32, acks Acks) error {
	leading, err := p.leaderInEpochLocked(leaderEpoch)
	if err == nil && acks == AcksAll && leading.underMinISR() {
		leading.lastRefusal = time.Now()
		return kerr.NotEnoughReplicas
	}
	return err
}

func (p *Partition) appendableLocked(leaderEpoch int32, acks Acks) error {
	switch err := p.writableLocked(leaderEpoch, acks); {
	case err != nil:
		return err
	case p.appendsStoppedLocked():
		return kerr.NotLeaderForPartition
	case p.pause != nil:
		return errPaused
	}
	return nil
}

// appendsStoppedLocked reports whether the leader refuses appends because its broker is shutting down. See
// [Manager.StopAppends].
func (p *Partition) appendsStoppedLocked() bool {
	return p.manager.stopping.Load() && len(p.state.Replicas) > 1
}

// satisfiedBy reports whether the write may be acknowledged. An acks=1 write normally may at once. It waits
// only for a sync that flush.messages demands, or for the successor in a handover that is still undecided.
func (pending PendingWrite) satisfiedBy(leading *tracker, offsets log.Offsets) bool {
	if pending.Acks == AcksAll {
		return offsets.HighWatermark >= pending.RequiredOffset
	}
	return offsets.Flushed >= pending.RequiredOffset && leading.successorHas(pending.RequiredOffset)
}

// AcksSatisfied reports whether a write may be acknowledged now. It corresponds to Kafka's
// checkEnoughReplicasReachOffset. After an error it is unknown whether the write will survive.
func (p *Partition) AcksSatisfied(pending PendingWrite) (bool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// In a later leader epoch the high watermark proves nothing. The write may have been truncated, and
	// other records may have its offsets.
	leading, err := p.leaderInEpochLocked(pending.LeaderEpoch)
	switch {
	case err != nil:
		return false, err
	case pending.satisfiedBy(leading, p.log.Offsets()):
		return true, nil
	case pending.Acks == AcksAll && leading.underMinISR():
		return false, kerr.NotEnoughReplicasAfterAppend
	}
	return false, nil
}

// Await waits until [Partition.AcksSatisfied] returns true or an error, or until ctx ends.
func (p *Partition) Await(ctx context.Context, pending PendingWrite) error {
	return p.await(ctx, ackEvents, func() (bool, error) { return p.AcksSatisfied(pending) })
}

// ackEvents are the events that can change the result of AcksSatisfied.
const ackEvents = Committed | synced | followerFetched

// A Waiter waits for one PendingWrite after another, and allocates only for the first. The zero value is
// ready for one goroutine to use.
type Waiter struct {
	wake  wakeup
	timer *time.Timer
}

// Await is [Partition.Await] with a deadline.
func (w *Waiter) Await(ctx context.Context, p *Partition, pending PendingWrite, deadline time.Time) error {
	if w.timer == nil {
		w.wake, w.timer = wakeup(wait.NewSignal()), time.NewTimer(time.Until(deadline))
	} else {
		w.timer.Reset(time.Until(deadline))
	}
	defer w.timer.Stop()
	return p.awaitWith(ctx, w.wake, w.timer.C, ackEvents, func() (bool, error) { return p.AcksSatisfied(pending) })
}

// DeleteBefore serves DeleteRecords. It raises the leader's log start offset to offset, or to the high
// watermark if offset is -1. Pass the result to [Partition.AwaitDeleted].
func (p *Partition) DeleteBefore(offset int64) (PendingWrite, error) {
	w, err := p.beginWrite(func() error { return p.writableLocked(AnyEpoch, AcksLeader) })
	if err != nil {
		return PendingWrite{}, err
	}
	highWatermark := w.log.Offsets().HighWatermark
	if offset == -1 {
		offset = highWatermark
	}
	switch {
	case !p.Settings().Delete:
		err = kerr.PolicyViolation
	case offset < 0 || offset > highWatermark:
		err = kerr.OffsetOutOfRange
	default:
		err = w.log.DeleteBefore(offset)
	}
	if err != nil {
		return PendingWrite{}, p.endWrite(w, err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.endWriteLocked()
	p.notifyLocked(allEvents)
	return PendingWrite{LeaderEpoch: w.leaderEpoch, RequiredOffset: offset}, nil
}

// AwaitDeleted waits until every replica that is running or could be elected has deleted the records, so
// that no failover brings them back. It returns the lowest log start offset among those replicas.
func (p *Partition) AwaitDeleted(ctx context.Context, pending PendingWrite) (lowWatermark int64, err error) {
	err = p.await(ctx, logStartMoved, func() (bool, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		leading, err := p.leaderInEpochLocked(pending.LeaderEpoch)
		if err != nil {
			return false, err
		}
		lowWatermark = leading.lowWatermark(p.log.Offsets().Start, p.manager.alive)
		return lowWatermark >= pending.RequiredOffset, nil
	})
	return lowWatermark, err
}
