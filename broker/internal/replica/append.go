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

// Acks says whose copies of a write its acknowledgement waits for.
type Acks uint8

const (
	// AcksLeader is Kafka's acks=1, and acks=0.
	AcksLeader Acks = iota
	// AcksAll waits for the high watermark.
	AcksAll
)

// A Promise is what an acknowledgement of a write stands for.
type Promise struct {
	LeaderEpoch int32 // the tenure that it is tied to
	End         int64
	Acks        Acks
}

// A Written describes an append.
type Written struct {
	log.Appended
	Promise  Promise
	LogStart int64
	Kept     bool // the promise holds already
}

// Append writes an admitted batch as the leader, in the given tenure or AnyEpoch. After an error
// that says so, such as NOT_ENOUGH_REPLICAS, nothing was written.
func (p *Partition) Append(batch record.Batch, tenure int32, acks Acks, now time.Time) (Written, error) {
	return p.AppendGuarded(batch, log.Guard{}, tenure, acks, now)
}

// AppendGuarded is Append for a batch that may open a transaction. See [Partition.Guard].
func (p *Partition) AppendGuarded(batch record.Batch, guard log.Guard, tenure int32, acks Acks,
	now time.Time,
) (Written, error) {
	return p.append(nil, batch, guard, tenure, acks, now)
}

// append tells the followers at once if burst is nil.
func (p *Partition) append(burst *Burst, batch record.Batch, guard log.Guard, tenure int32, acks Acks,
	now time.Time,
) (Written, error) {
	w, err := p.beginAppend(burst, tenure, acks)
	if err != nil {
		return Written{}, err
	}
	appended, err := w.log.AppendGuarded(batch, guard, w.leaderEpoch)
	if errors.Is(err, log.ErrTransactionState) && batch.IsTransactional() {
		err = errOvertaken
	}
	if err != nil {
		return Written{}, p.endWrite(w, err)
	}
	return p.endAppend(burst, appended, tenure, acks, now)
}

// beginAppend takes the write turn, after any pause for a handover.
func (p *Partition) beginAppend(burst *Burst, tenure int32, acks Acks) (write, error) {
	for {
		w, err := p.beginWrite(func() error { return p.appendableLocked(tenure, acks) })
		if !errors.Is(err, errPaused) {
			return w, err
		}
		if burst != nil {
			burst.End()
		}
		p.awaitPauseEnd()
	}
}

// endAppend ends the write of an append, and tells followers and readers of it.
func (p *Partition) endAppend(burst *Burst, appended log.Appended, tenure int32, acks Acks,
	now time.Time,
) (Written, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.endWriteLocked()
	// The role may have changed during the write. If this replica leads all the same, the batch is
	// part of the log with which its new epoch began.
	if p.leading == nil || tenure != AnyEpoch && tenure != p.state.LeaderEpoch || p.stoppedLocked() {
		return Written{}, kerr.NotLeaderForPartition
	}
	if !appended.Duplicate {
		p.leading.appended(appended.BaseOffset, appended.LastOffset+1, now)
		if burst != nil && len(p.leading.followers) > 0 {
			burst.partitions = append(burst.partitions, p)
			p.notifyLocked(Gathered)
		} else {
			p.notifyLocked(Appended)
		}
		p.advanceLocked(now)
	}
	if acks == AcksLeader {
		p.leading.ackedAlone = max(p.leading.ackedAlone, appended.LastOffset+1)
	}
	// A duplicate waits like a new write: the original may not be replicated yet.
	promise := Promise{LeaderEpoch: p.state.LeaderEpoch, End: appended.LastOffset + 1, Acks: acks}
	offsets := p.log.Offsets()
	return Written{Appended: appended, Promise: promise, LogStart: offsets.Start, Kept: promise.keptBy(p.leading, offsets)}, nil
}

// Writable returns the error that Append would be refused with now, if any.
func (p *Partition) Writable(tenure int32, acks Acks) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.writableLocked(tenure, acks)
}

func (p *Partition) writableLocked(tenure int32, acks Acks) error {
	leading, err := p.tenureLocked(tenure)
	if err == nil && acks == AcksAll && leading.underMinISR() {
		leading.refused = time.Now()
		return kerr.NotEnoughReplicas
	}
	return err
}

func (p *Partition) appendableLocked(tenure int32, acks Acks) error {
	switch err := p.writableLocked(tenure, acks); {
	case err != nil:
		return err
	case p.stoppedLocked():
		return kerr.NotLeaderForPartition
	case p.pause != nil:
		return errPaused
	}
	return nil
}

// stoppedLocked reports that the leader acknowledges no more appends: see [Manager.StopAppends].
func (p *Partition) stoppedLocked() bool {
	return p.manager.stopping.Load() && len(p.state.Replicas) > 1
}

func (promise Promise) keptBy(leading *tracker, offsets log.Offsets) bool {
	if promise.Acks == AcksAll {
		return offsets.HighWatermark >= promise.End
	}
	return offsets.Flushed >= promise.End && leading.successorHas(promise.End)
}

// Kept reports whether a promise holds. After an error it is unknown whether the write survives.
func (p *Partition) Kept(promise Promise) (bool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// In another tenure the high watermark may pass the same offsets over other records.
	leading, err := p.tenureLocked(promise.LeaderEpoch)
	switch {
	case err != nil:
		return false, err
	case promise.keptBy(leading, p.log.Offsets()):
		return true, nil
	case promise.Acks == AcksAll && leading.underMinISR():
		return false, kerr.NotEnoughReplicasAfterAppend
	}
	return false, nil
}

// Await waits until a promise holds or cannot be kept.
func (p *Partition) Await(ctx context.Context, promise Promise) error {
	return p.await(ctx, promiseEvents, func() (bool, error) { return p.Kept(promise) })
}

const promiseEvents = Committed | synced | progressed

// A Waiter waits for one promise after another without allocating. The zero value is ready for one
// goroutine to use.
type Waiter struct {
	wake  wakeup
	timer *time.Timer
}

// Await is [Partition.Await] with a deadline.
func (w *Waiter) Await(ctx context.Context, p *Partition, promise Promise, deadline time.Time) error {
	if w.timer == nil {
		w.wake, w.timer = wakeup(wait.NewSignal()), time.NewTimer(time.Until(deadline))
	} else {
		w.timer.Reset(time.Until(deadline))
	}
	defer w.timer.Stop()
	return p.awaitWith(ctx, w.wake, w.timer.C, promiseEvents, func() (bool, error) { return p.Kept(promise) })
}

// DeleteBefore moves the leader's log start up to offset, or to the high watermark if that is -1.
// It returns the promise that [Partition.AwaitDeleted] waits for.
func (p *Partition) DeleteBefore(offset int64) (Promise, error) {
	w, err := p.beginWrite(func() error { return p.writableLocked(AnyEpoch, AcksLeader) })
	if err != nil {
		return Promise{}, err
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
		return Promise{}, p.endWrite(w, err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.endWriteLocked()
	p.notifyLocked(everything)
	return Promise{LeaderEpoch: w.leaderEpoch, End: offset}, nil
}

// AwaitDeleted waits until every live replica has dropped the records, so that no failover brings
// them back, and returns the lowest log start among them.
func (p *Partition) AwaitDeleted(ctx context.Context, promise Promise) (lowWatermark int64, err error) {
	err = p.await(ctx, trimmed, func() (bool, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		leading, err := p.tenureLocked(promise.LeaderEpoch)
		if err != nil {
			return false, err
		}
		lowWatermark = leading.lowWatermark(p.log.Offsets().Start, p.manager.alive)
		return lowWatermark >= promise.End, nil
	})
	return lowWatermark, err
}
