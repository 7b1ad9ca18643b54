package replica

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/replica/lifecycle"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/log"
)

// A Reader is who fetches.
type Reader struct {
	// Follower is the broker id of a replica, or negative for a consumer.
	Follower    int32
	BrokerEpoch int64
	Limit       log.Limit
	// AnyReplica lets a follower answer, for a consumer that knows about that (KIP-392).
	AnyReplica bool
	Rack       string
}

// A Position is where a Reader stands in a partition.
type Position struct {
	LeaderEpoch int32 // the current one as the reader knows it, or AnyEpoch
	Offset      int64
	LastEpoch   int32 // of the last batch that the reader holds, or -1
	LogStart    int64 // a follower's
	Cleaned     int64 // how far a follower has compacted, or -1
	Synced      int64 // how far a follower's log is on disk, or -1 if its topic does not ask for that
}

// AwaitsSync reports that a follower will have more to tell its leader once its disk has caught up.
func (at Position) AwaitsSync() bool { return 0 <= at.Synced && at.Synced < at.Offset }

// A Read asks for records.
type Read struct {
	Position
	MaxBytes int
	SizeRule log.SizeRule
	// Fresh says that the position comes from a request which has not been counted yet. Later
	// reads for the same request do not prove that the follower still holds its log.
	Fresh bool
}

// An EpochEnd says where a leader epoch ended. Both fields are -1 if that is unknown.
type EpochEnd struct {
	Epoch  int32
	Offset int64
}

// A Fetched is the answer to a Read. The caller releases Records.
type Fetched struct {
	Records                             log.Range
	Aborted                             []log.Abort // that overlap Records, for a read_committed consumer
	HighWatermark, LastStable, LogStart int64
	Diverged                            bool
	Divergence                          EpochEnd
	PreferredReplica                    int32 // or -1
	RemovalLimit                        int64 // for a follower of a compacted topic, else -1
	Removed                             int64 // likewise, from format level 2 on; else 0
	// CatchingUp marks a follower outside the ISR, whose every fetch must be counted.
	CatchingUp bool
	// Appended tells such a follower by when Records had been appended, from format level 2 on; else 0.
	Appended int64
}

// NothingFetched is the answer that goes with an error.
func NothingFetched() Fetched {
	return Fetched{HighWatermark: -1, LastStable: -1, LogStart: -1, PreferredReplica: -1, RemovalLimit: -1}
}

// Fetch reads records. With log.ErrOutOfRange it still gives the log's offsets.
func (p *Partition) Fetch(reader *Reader, read Read, now time.Time) (Fetched, error) {
	fetched := NothingFetched()
	p.mu.Lock()
	l, leaderEpoch := p.log, p.state.LeaderEpoch
	err := p.admitLocked(reader, read, &fetched, now)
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
		// A copy would keep a wrong offset for good, so this does not rely on the records being fresh.
		err = l.CheckHeaders(read.Offset, records.Length)
		if p.manager.metadata.Image().Level() >= format.Level2 {
			fetched.Appended = records.Appended()
		}
	}

	// The role may have changed during the read, and the log with it. And the offsets are taken
	// last, so that no record lies beyond the high watermark that goes with it.
	p.mu.Lock()
	if p.life.State() == lifecycle.Removed || p.state.LeaderEpoch != leaderEpoch {
		err = kerr.NotLeaderForPartition
	}
	if err == nil && records.Length > 0 && reader.Follower >= 0 && p.leading != nil {
		if f := p.leading.find(reader.Follower); f != nil {
			f.served = true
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

// admitLocked checks a fetch against the replica's role and log, and counts a follower's position.
func (p *Partition) admitLocked(reader *Reader, read Read, fetched *Fetched, now time.Time) error {
	leading, err := p.leaderLocked(read.LeaderEpoch)
	if p.leading == nil && reader.AnyReplica {
		err = p.checkLocked(read.LeaderEpoch)
	}
	if err != nil {
		return err
	}
	var f *follower
	if reader.Follower >= 0 {
		f = leading.find(reader.Follower)
		if f == nil && read.LeaderEpoch != AnyEpoch {
			return kerr.UnknownLeaderEpoch // it has heard of a reassignment before us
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
		fetched.Divergence, fetched.Diverged, err = p.divergenceLocked(reader, read.Position, offsets)
		if err != nil || fetched.Diverged {
			return err
		}
	}
	switch {
	case read.Offset > offsets.End && leading == nil:
		return kerr.OffsetNotAvailable // a follower may just be behind: the consumer must not reset
	case read.Offset > offsets.End:
		return log.ErrOutOfRange
	case f != nil:
		if read.Fresh {
			p.followerFetchedLocked(f, reader.BrokerEpoch, read.Position, offsets, now)
		}
		fetched.CatchingUp = !leading.inSync(f.id)
		if p.Settings().Compact {
			fetched.RemovalLimit = leading.cleaned(p.log.CleanedOffset())
			fetched.Removed = p.removedLocked()
		}
	case leading != nil && reader.Rack != "":
		fetched.PreferredReplica = p.nearestLocked(reader.Rack, read.Offset)
	}
	return nil
}

// divergenceLocked compares the epoch of a reader's last batch with the log. If the reader holds
// records that the log does not, it says up to where the two can agree.
func (p *Partition) divergenceLocked(reader *Reader, read Position, offsets log.Offsets) (EpochEnd, bool, error) {
	epochEnd := p.log.EpochEnd
	if reader.Follower >= 0 {
		epochEnd = p.log.SureEpochEnd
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
	// Damage can give a follower's last batch an epoch that began later. It could take no batch of
	// the true one after that.
	own := p.log.EpochAt(read.Offset - 1)
	if own >= 0 && own < read.LastEpoch {
		return EpochEnd{Epoch: own, Offset: read.Offset}, true, nil
	}
	return EpochEnd{}, false, nil
}

func (p *Partition) followerFetchedLocked(f *follower, brokerEpoch int64, at Position, offsets log.Offsets, now time.Time) {
	f.brokerEpoch = brokerEpoch
	if f.served && at.Offset == f.end {
		p.log.Suspect(at.Offset) // it may have refused them: a follower verifies even what we have just written
	}
	f.served = false
	f.fetched(at.Offset, offsets.End, now)
	if p.Settings().Durable {
		f.noteSynced(min(at.Synced, at.Offset), now)
	} else {
		f.noteSynced(at.Offset, now) // nothing waits for its disk
	}
	if at.LogStart != f.start {
		f.start = at.LogStart
		p.notifyLocked(trimmed)
	}
	if at.Cleaned >= 0 && at.Cleaned != f.cleaned {
		f.cleaned = at.Cleaned
		p.shareCleanedLocked()
		p.notifyLocked(Appended) // the other followers want the new limit
	}
	stopping := p.manager.stopping.Load() // the ISR must stay as StopAppends finds it
	if !stopping && p.leading.proposeJoin(f, offsets.Start, offsets.HighWatermark, p.manager.eligible, now) {
		p.manager.proposals.add(p)
	}
	p.advanceLocked(now)
	p.continueHandoverLocked()
	if stopping || p.leading.proposesSuccessor() {
		p.notifyLocked(progressed)
	}
}

// nearestLocked picks the most caught-up in-sync follower in a consumer's rack, or -1 if the
// leader should serve it.
func (p *Partition) nearestLocked(rack string, offset int64) int32 {
	cfg := p.manager.metadata.Config()
	if !cfg.RackAwareReplicaSelector || cfg.Rack == rack {
		return -1
	}
	nearest := follower{id: -1, end: unknown}
	for _, f := range p.leading.followers {
		broker := p.manager.metadata.Image().Broker(f.id)
		holds := p.leading.inSync(f.id) && f.start <= offset && offset <= f.end
		if holds && f.end > nearest.end && broker != nil && broker.Rack == rack {
			nearest = f
		}
	}
	return nearest.id
}

// LeaderOffsets is a leader's view of its log.
type LeaderOffsets struct {
	log.Offsets
	LeaderEpoch int32
	// Settled is false while a new leader's high watermark may be behind the last leader's, when
	// answering "latest" would make offsets go backwards (KIP-207).
	Settled bool
}

// LeaderOffsets checks that we lead in the given epoch, so that lookups in Log may be answered.
func (p *Partition) LeaderOffsets(leaderEpoch int32) (LeaderOffsets, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	leading, err := p.leaderLocked(leaderEpoch)
	if err != nil {
		return LeaderOffsets{}, err
	}
	offsets := p.log.Offsets()
	return LeaderOffsets{
		Offsets:     offsets,
		LeaderEpoch: p.state.LeaderEpoch,
		Settled:     offsets.HighWatermark >= leading.epochStart,
	}, nil
}

// AwaitLeading waits until the replica serves as the leader of the given epoch, which the metadata
// has named it. It fails once that epoch has ended, or the log has failed.
func (p *Partition) AwaitLeading(ctx context.Context, leaderEpoch int32) (offsets log.Offsets, err error) {
	err = p.await(ctx, stepped, func() (bool, error) {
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
