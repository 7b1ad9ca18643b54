package replica

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/replica/lifecycle"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/log"
)

// A Reader describes the consumer or follower that sent a fetch.
type Reader struct {
	// Follower is the broker id of a replica, or negative for a consumer.
	Follower    int32
	BrokerEpoch int64
	Limit       log.Limit
	// AnyReplica lets a follower answer. It is set for a consumer that can fetch from followers (KIP-392).
	AnyReplica bool
	Rack       string
}

// A FetchState is what a fetch request says about the reader's progress in one partition.
type FetchState struct {
	LeaderEpoch int32 // the current one as the reader knows it, or AnyEpoch
	Offset      int64 // the fetch offset, which for a follower is its log end offset
	LastEpoch   int32 // the leader epoch of the last batch that the reader has, or -1
	LogStart    int64 // a follower's log start offset
	Cleaned     int64 // how far a follower has compacted, or -1
	Synced      int64 // how far a follower has synced its log, or -1 if the topic is not durable
}

// AwaitsSync reports whether a follower has written records that it has yet to report as synced.
func (at FetchState) AwaitsSync() bool { return 0 <= at.Synced && at.Synced < at.Offset }

// A Read asks for records.
type Read struct {
	FetchState
	MaxBytes int
	SizeRule log.SizeRule
	// First is set the first time that a request reads this partition. A long poll reads again with the
	// same FetchState, and by then the follower may have lost its log. So only the first read updates what
	// the leader knows about the follower.
	First bool
}

// An EpochEnd says where a leader epoch ended. Both fields are -1 if that is unknown.
type EpochEnd struct {
	Epoch  int32
	Offset int64
}

// A Fetched is the answer to a Read. The caller releases Records.
type Fetched struct {
	Records                             log.Range
	Aborted                             []log.Abort // the aborted transactions in Records, for read_committed
	HighWatermark, LastStable, LogStart int64
	Diverged                            bool
	Divergence                          EpochEnd
	PreferredReplica                    int32 // the replica that the consumer should fetch from, or -1
	// RemovalLimit and Removed are for a follower of a compacted topic, and are -1 and 0 for other readers.
	// See [log.Log.SetRemovalLimit] and [log.Log.RemovedOffset]. Removed is 0 below format level 2.
	RemovalLimit int64
	Removed      int64
	// CatchingUp is set for a follower outside the ISR. Each of its requests must read this partition even
	// if nothing has changed, since only a fetch can bring it into the ISR.
	CatchingUp bool
	// AppendTime tells a follower that is catching up by when Records had been appended, in Unix
	// milliseconds. It is 0 for other readers, and below format level 2.
	AppendTime int64
}

// NothingFetched is the answer that goes with an error.
func NothingFetched() Fetched {
	return Fetched{HighWatermark: -1, LastStable: -1, LogStart: -1, PreferredReplica: -1, RemovalLimit: -1}
}

// Fetch reads records for a consumer or a follower, and never waits for more to arrive. For a follower it
// also records the fetch offset, which may advance the high watermark. With log.ErrOutOfRange it still
// returns the log's offsets.
func (p *Partition) Fetch(reader *Reader, read Read, now time.Time) (Fetched, error) {
	fetched := NothingFetched()
	p.mu.Lock()
	l, leaderEpoch := p.log, p.state.LeaderEpoch
	err := p.checkFetchLocked(reader, read, &fetched, now)
	var throttle *Throttle
	if fetched.CatchingUp {
		throttle = p.leaderThrottleLocked(p.leading.find(reader.Follower), read.Offset, now)
	}
	p.mu.Unlock()
	if err != nil || fetched.Diverged || fetched.PreferredReplica >= 0 {
		return fetched, err
	}

	if throttle.Delay(now) > 0 {
		return fetched, nil
	}
	records, aborted, err := l.ReadWithAborts(read.Offset, read.MaxBytes, reader.Limit, read.SizeRule)
	if err == nil && fetched.CatchingUp && records.Length > 0 {
		// No checksum covers a batch's base offset and leader epoch, and the follower would keep a wrong
		// one for good. So they are checked even in records that were written a moment ago.
		err = l.CheckHeaders(read.Offset, records.Length)
		if p.manager.metadata.Image().Level() >= format.Level2 {
			fetched.AppendTime = records.Appended()
		}
	}

	// The role may have changed during the read, and the log may then have been truncated. The offsets are
	// taken after the read, so that no consumer gets a record above the high watermark in the same reply.
	p.mu.Lock()
	if p.life.State() == lifecycle.Removed || p.state.LeaderEpoch != leaderEpoch {
		err = kerr.NotLeaderForPartition
	}
	if err == nil && records.Length > 0 && reader.Follower >= 0 && p.leading != nil {
		if f := p.leading.find(reader.Follower); f != nil {
			f.sentRecords = true
		}
	}
	fetched.setOffsets(l.Offsets())
	p.mu.Unlock()
	if err != nil {
		records.Release()
		return fetched, p.noteFailure(l, err)
	}
	throttle.Charge(records.Length, now)
	fetched.Records, fetched.Aborted = records, aborted
	return fetched, nil
}

func (f *Fetched) setOffsets(offsets log.Offsets) {
	f.HighWatermark, f.LastStable, f.LogStart = offsets.HighWatermark, offsets.LastStable, offsets.Start
}

// checkFetchLocked checks a fetch against the replica's role and log, and records a follower's progress. It
// fills in the parts of fetched that need no read.
func (p *Partition) checkFetchLocked(reader *Reader, read Read, fetched *Fetched, now time.Time) error {
	leading, err := p.leaderLocked(read.LeaderEpoch)
	if p.leading == nil && reader.AnyReplica {
		err = p.checkServingLocked(read.LeaderEpoch)
	}
	if err != nil {
		return err
	}
	var f *follower
	if reader.Follower >= 0 {
		f = leading.find(reader.Follower)
		if f == nil && read.LeaderEpoch != AnyEpoch {
			return kerr.UnknownLeaderEpoch // the follower has heard of a reassignment before this broker
		}
		if f == nil || p.manager.superseded(reader.Follower, reader.BrokerEpoch) {
			return kerr.NotLeaderForPartition
		}
	}

	offsets := p.log.Offsets()
	fetched.setOffsets(offsets)
	if read.Offset < offsets.Start {
		return log.ErrOutOfRange
	}
	if read.LastEpoch >= 0 {
		fetched.Divergence, fetched.Diverged, err = p.divergenceLocked(reader, read.FetchState, offsets)
		if err != nil || fetched.Diverged {
			return err
		}
	}
	switch {
	case read.Offset > offsets.End && leading == nil:
		// This follower may just be behind. OFFSET_OUT_OF_RANGE would make the consumer reset its offset.
		return kerr.OffsetNotAvailable
	case read.Offset > offsets.End:
		return log.ErrOutOfRange
	case f != nil:
		if read.First {
			p.followerFetchedLocked(f, reader.BrokerEpoch, read.FetchState, offsets, now)
		}
		fetched.CatchingUp = !leading.inSync(f.id)
		if p.Settings().Compact {
			fetched.RemovalLimit = leading.minCleaned(p.log.CleanedOffset())
			fetched.Removed = p.removedOffsetLocked()
		}
	case leading != nil && reader.Rack != "":
		fetched.PreferredReplica = p.preferredReadReplicaLocked(reader.Rack, read.Offset)
	}
	return nil
}

// divergenceLocked compares the leader epoch of a reader's last batch with this log. If the reader has
// records that this log does not, it returns true and the diverging epoch for the reply.
func (p *Partition) divergenceLocked(reader *Reader, read FetchState, offsets log.Offsets) (EpochEnd, bool, error) {
	epochEnd := p.log.EpochEnd
	if reader.Follower >= 0 {
		epochEnd = p.log.EpochEndForFollower
	}
	epoch, end := epochEnd(read.LastEpoch)
	switch {
	case end < 0:
		return EpochEnd{}, false, log.ErrOutOfRange
	case epoch < read.LastEpoch || end < read.Offset:
		return EpochEnd{Epoch: epoch, Offset: end}, true, nil
	case reader.Follower < 0 || read.Offset <= offsets.Start:
		return EpochEnd{}, false, nil
	}
	// No checksum covers a batch's leader epoch, so damage can raise that of the follower's last batch. The
	// follower would then refuse the next batches, whose epoch is lower. Reporting a divergence makes it
	// truncate the damaged batch.
	own := p.log.EpochAt(read.Offset - 1)
	if own >= 0 && own < read.LastEpoch {
		return EpochEnd{Epoch: own, Offset: read.Offset}, true, nil
	}
	return EpochEnd{}, false, nil
}

// followerFetchedLocked records a follower's fetch, and does all that can follow from it: it proposes that
// the follower join the ISR, advances the high watermark, and continues a handover.
func (p *Partition) followerFetchedLocked(f *follower, brokerEpoch int64, at FetchState, offsets log.Offsets,
	now time.Time,
) {
	f.brokerEpoch = brokerEpoch
	if f.sentRecords && at.Offset == f.logEnd {
		// The follower asks again for records that it was sent, so it may have found them corrupt. Have the
		// log verify them, even if they were written a moment ago.
		p.log.VerifySoon(at.Offset)
	}
	f.sentRecords = false
	f.fetched(at.Offset, offsets.End, now)
	if p.Settings().Durable {
		f.noteSynced(min(at.Synced, at.Offset), now)
	} else {
		f.noteSynced(at.Offset, now) // without durability, written counts as synced
	}
	if at.LogStart != f.logStart {
		f.logStart = at.LogStart
		p.notifyLocked(logStartMoved)
	}
	if at.Cleaned >= 0 && at.Cleaned != f.cleaned {
		f.cleaned = at.Cleaned
		p.updateRemovalLimitLocked()
		p.notifyLocked(Appended) // wakes the other followers, so that they learn the new removal limit
	}
	// The ISR must not grow once StopAppends has begun.
	stopping := p.manager.stopping.Load()
	if !stopping {
		proposed := p.leading.proposeJoin(f, offsets.Start, offsets.HighWatermark, p.manager.isrEligible, now)
		if proposed {
			p.manager.proposals.add(p)
		}
	}
	p.advanceHighWatermarkLocked(now)
	p.continueHandoverLocked()
	if stopping || p.leading.proposesSuccessor() {
		p.notifyLocked(followerFetched)
	}
}

// preferredReadReplicaLocked picks the most caught-up in-sync follower in a consumer's rack, as Kafka's
// RackAwareReplicaSelector does. It returns -1 if the leader should serve the consumer.
func (p *Partition) preferredReadReplicaLocked(rack string, offset int64) int32 {
	cfg := p.manager.metadata.Config()
	if !cfg.RackAwareReplicaSelector || cfg.Rack == rack {
		return -1
	}
	nearest := follower{id: -1, logEnd: unknownOffset}
	for _, f := range p.leading.followers {
		broker := p.manager.metadata.Image().Broker(f.id)
		holds := p.leading.inSync(f.id) && f.logStart <= offset && offset <= f.logEnd
		if holds && f.logEnd > nearest.logEnd && broker != nil && broker.Rack == rack {
			nearest = f
		}
	}
	return nearest.id
}

// LeaderOffsets are the offsets of a leader's log, with its leader epoch.
type LeaderOffsets struct {
	log.Offsets
	LeaderEpoch int32
	// HighWatermarkCurrent is false until a new leader's high watermark has reached the start of its epoch.
	// Until then it may be behind the last leader's, and giving it to a client as the latest offset could
	// make that offset go backwards (KIP-207).
	HighWatermarkCurrent bool
}

// LeaderOffsets returns the offsets, or an error unless the replica leads in the given epoch. Call it
// before answering a client from [Partition.Log].
func (p *Partition) LeaderOffsets(leaderEpoch int32) (LeaderOffsets, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	leading, err := p.leaderLocked(leaderEpoch)
	if err != nil {
		return LeaderOffsets{}, err
	}
	offsets := p.log.Offsets()
	return LeaderOffsets{
		Offsets:              offsets,
		LeaderEpoch:          p.state.LeaderEpoch,
		HighWatermarkCurrent: offsets.HighWatermark >= leading.epochStart,
	}, nil
}

// AwaitLeading waits until the replica serves as the leader of the given epoch. The metadata must already
// name it as that epoch's leader. It fails once the epoch has ended or the log has failed.
func (p *Partition) AwaitLeading(ctx context.Context, leaderEpoch int32) (offsets log.Offsets, err error) {
	err = p.await(ctx, lifecycleStepped, func() (bool, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		switch life := p.life.State(); {
		case life == lifecycle.Removed, p.state.LeaderEpoch != leaderEpoch:
			return false, kerr.NotLeaderForPartition
		case life.Failed():
			return false, kerr.KafkaStorageError
		case p.leading == nil:
			return false, nil
		}
		offsets = p.log.Offsets()
		return true, nil
	})
	return offsets, err
}
