package replica

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/iomutex"
	"github.com/ottla-dev/ottla/log"
)

// AnyEpoch in place of a leader epoch skips the check that it is the current one.
const AnyEpoch int32 = -1

// A Partition is this broker's replica of one partition. Handlers, the fetcher and the metadata
// loop all call into it.
//
// Lock order is appendMu, then mu, with no network call or wait for followers under either.
type Partition struct {
	manager    *Manager
	id         log.ID
	log        *log.Log  // set once; nil if it could not be created
	awaitsRoom bool      // it is nil for lack of space or descriptors
	mendFrom   time.Time // paces the mending of a log that fails again as it is opened
	traffic    *Traffic
	settings   atomic.Pointer[Settings]

	// appendMu serializes appends, truncation and role changes, so that a deposed leader cannot
	// finish a write after its role has changed. It is held across disk writes, so fetches never
	// take it.
	appendMu iomutex.Mutex

	mu       sync.Mutex          // guards the fields below; never held across I/O
	state    *metadata.Partition // writing needs both locks, reading needs either
	leading  *tracker            // likewise; nil unless we lead
	removed  bool                // likewise
	offline  bool                // the log has failed
	syncing  bool
	drift    drift
	backlog  backlog // of a follower that the controller has added
	copySync copySync
	disk     diskProgress
	watchers []subscription
}

// Settings are a topic's effective settings, with the replication throttles resolved for this
// replica.
type Settings struct {
	config.Topic
	ThrottledAsLeader, ThrottledAsFollower bool
}

// ID names the partition.
func (p *Partition) ID() log.ID { return p.id }

// Settings returns the current settings, which must not be changed.
func (p *Partition) Settings() *Settings { return p.settings.Load() }

// Traffic returns the counters of the partition's topic.
func (p *Partition) Traffic() *Traffic { return p.traffic }

// A Status is a snapshot of a replica.
type Status struct {
	log.Offsets
	State            *metadata.Partition
	Leading, Offline bool
	Removed          bool
	Size             int64
}

// Status describes the replica as it is now.
func (p *Partition) Status() Status {
	p.mu.Lock()
	status := Status{State: p.state, Leading: p.leading != nil, Offline: p.offline, Removed: p.removed}
	p.mu.Unlock()
	if p.log != nil {
		status.Offsets, status.Size = p.log.Offsets(), p.log.Size()
	}
	return status
}

// Log gives read access to the replica's log, for inspection. It is nil if it could not be created.
func (p *Partition) Log() *log.Log { return p.log }

// setState takes the role that the controller has committed. Waiters of an earlier tenure fail
// from here on, which is before the fetcher can truncate anything.
func (p *Partition) setState(state *metadata.Partition) {
	p.appendMu.Lock()
	defer p.appendMu.Unlock()
	now := time.Now()
	leading := p.leading
	switch {
	case state.Leader != p.manager.self || p.log == nil:
		leading = nil
	case leading == nil || state.LeaderEpoch != p.state.LeaderEpoch:
		leading = p.beginTenure(state, now)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if leading != nil && leading == p.leading {
		p.manager.countISRChange(p.state.ISR, state.ISR)
		leading.update(state, now)
	}
	if p.state, p.leading = state, leading; !p.joining() {
		p.copySync = copySync{}
	}
	p.enlistLocked()
	if leading != nil {
		if state.Recovering && leading.proposal == nil {
			leading.proposeSame() // tells the controller that the uncleanly elected leader serves
			p.manager.proposals.add(p)
		}
		p.advanceLocked(now)
	}
	p.shareCleanedLocked()
	p.notifyLocked(everything)
}

func (p *Partition) beginTenure(state *metadata.Partition, now time.Time) *tracker {
	start, err := p.log.BeginEpoch(state.LeaderEpoch)
	if err != nil {
		p.fail(err)
		return nil
	}
	return newTracker(state, start, p.manager.metadata.Config().ReplicaLagTimeMax, now)
}

// remove ends the replica's service, before its log is deleted.
func (p *Partition) remove() {
	p.appendMu.Lock()
	defer p.appendMu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.removed, p.leading = true, nil
	p.enlistLocked()
	p.notifyLocked(everything)
}

// fail takes the replica out of service after its log has failed. The manager then takes it out
// of the ISR.
func (p *Partition) fail(cause error) {
	p.mu.Lock()
	first := !p.offline && !p.removed
	p.offline = true
	p.enlistLocked()
	p.notifyLocked(everything)
	p.mu.Unlock()
	if first {
		p.manager.mending.wanted.Store(true)
		p.manager.logger.Error("a replica is offline until it is mended or the broker restarts",
			"topic", p.id.Topic, "partition", p.id.Partition, "err", cause)
		signal(p.manager.checkNow)
	}
}

// checkLocked reports why the replica cannot serve a request made in the given leader epoch.
func (p *Partition) checkLocked(leaderEpoch int32) error {
	switch {
	case p.removed:
		return kerr.NotLeaderForPartition
	case p.offline:
		return kerr.KafkaStorageError
	case leaderEpoch == AnyEpoch:
		return nil
	case leaderEpoch < p.state.LeaderEpoch:
		return kerr.FencedLeaderEpoch
	case leaderEpoch > p.state.LeaderEpoch:
		return kerr.UnknownLeaderEpoch
	}
	return nil
}

// leaderLocked is checkLocked for a request that only the leader may serve.
func (p *Partition) leaderLocked(leaderEpoch int32) (*tracker, error) {
	if err := p.checkLocked(leaderEpoch); err != nil {
		return nil, err
	}
	// A broker that hears from nobody has probably been replaced, unless nobody could replace it.
	if p.leading == nil || len(p.state.ISR) > 1 && p.manager.isolated.Load() {
		return nil, kerr.NotLeaderForPartition
	}
	return p.leading, nil
}

// tenureLocked is leaderLocked for work that began in the given tenure.
func (p *Partition) tenureLocked(leaderEpoch int32) (*tracker, error) {
	if leaderEpoch != AnyEpoch && leaderEpoch != p.state.LeaderEpoch {
		return nil, kerr.NotLeaderForPartition
	}
	return p.leaderLocked(AnyEpoch)
}

// advanceLocked raises a leader's high watermark as far as its replicas allow.
func (p *Partition) advanceLocked(now time.Time) {
	offsets := p.log.Offsets()
	if offsets.Durable < offsets.End && !p.syncing && !p.offline {
		p.syncing = p.manager.background(p.sync)
	}
	highWatermark := p.leading.highWatermark(offsets.Durable, p.manager.eligible, now)
	if highWatermark > offsets.HighWatermark {
		p.log.SetHighWatermark(highWatermark)
		p.notifyLocked(Committed)
	}
}

// sync serves flush.messages. Whatever is appended during one fsync shares the next.
func (p *Partition) sync() {
	if err := p.log.Sync(p.log.Offsets().End); errors.Is(err, log.ErrExhausted) {
		select { // the log is intact, and advanceLocked asks again
		case <-time.After(RetryDelay):
		case <-p.manager.ctx.Done():
		}
	} else if err != nil {
		p.fail(err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.syncing = false
	if p.leading != nil {
		p.advanceLocked(time.Now())
	}
	p.notifyLocked(synced)
}

// shareCleanedLocked keeps tombstones until every replica has compacted past them. Otherwise a
// replica that was away would keep a value whose tombstone it never saw.
func (p *Partition) shareCleanedLocked() {
	switch {
	case p.log == nil:
	case p.leading != nil:
		p.log.SetRemovalLimit(p.leading.cleaned(p.log.CleanedOffset()))
	default:
		p.log.SetRemovalLimit(0) // until the leader says more
	}
}
