package replica

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/broker/internal/replica/lifecycle"
	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/wait"
	"github.com/ottla-dev/ottla/log"
)

// AnyEpoch in place of a leader epoch skips the check that it is the current one.
const AnyEpoch int32 = -1

// A Partition is this broker's replica of one partition. Handlers, the fetcher, the metadata loop and
// the disk workers all call into it.
//
// Its life cycle says what it may do, and every change of that goes through stepLocked. While the
// life cycle has a log, log is that one. leading is set while the life cycle leads, except that a new
// leader epoch first waits for a write of an earlier one: see [write].
type Partition struct {
	manager  *Manager
	id       log.ID
	topic    *localTopic
	settings atomic.Pointer[Settings]
	pending  atomic.Pointer[pendingRole] // written under mu

	mendPace mendPace

	mu            sync.Mutex // guards the fields below; never held across I/O
	life          lifecycle.Replica
	state         *metadata.Partition
	predecessor   int32    // who led in the leader epoch just before that of state, or NoLeader
	log           *log.Log // nil until it is first opened; a repair replaces it
	dir           string   // the log directory that holds the log, or will
	leading       *tracker
	pause         *pause      // set only while leading is
	writing       write       // the one that has the turn, or zero
	turnChanged   sync.Cond   // for those who wait for the turn
	syncWaiter    wait.Signal // of the fetcher that has yet to report a sync, or nil
	trimMarks     trimMarks
	backlog       backlog // of a follower that the controller has added
	copySync      copySync
	compactedCopy compactedCopy
	watchers      []subscription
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
func (p *Partition) Traffic() *Traffic { return &p.topic.traffic }

// A Status is a snapshot of a replica.
type Status struct {
	log.Offsets
	State *metadata.Partition
	Dir   string
	// Leading says that the metadata names this replica as the leader, whether or not it can serve.
	Leading bool
	// Offline says that its log has failed, is missing, or could not be created.
	Offline bool
	// Missing says that an election counts on its log, which is on none of the disks.
	Missing bool
	Removed bool
	Size    int64
}

// Status describes the replica as it is now.
func (p *Partition) Status() Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	life := p.life.State()
	status := Status{
		State:   p.state,
		Dir:     p.dir,
		Leading: p.state.Leader == p.manager.self && life != lifecycle.Removed,
		// Between a repair and the opening of its result, the replica still has the failed log.
		Offline: life.Failed() || life == lifecycle.NoRoom || life == lifecycle.Missing || life == lifecycle.Restoring ||
			life == lifecycle.Opening && p.log != nil,
		Missing: p.life.LacksTrustedLog(),
		Removed: life == lifecycle.Removed,
	}
	if p.log != nil {
		status.Offsets, status.Size = p.log.Offsets(), p.log.Size()
	}
	return status
}

// Log gives read access to the replica's log, for inspection. It may have failed, and is nil until
// it has been opened.
func (p *Partition) Log() *log.Log {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log
}

// ServingLog is Log for a request. It fails unless the replica serves, as a leader or a follower.
func (p *Partition) ServingLog() (*log.Log, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log, p.checkLocked(AnyEpoch)
}

// checkLocked reports why the replica cannot serve a request made in the given leader epoch.
func (p *Partition) checkLocked(leaderEpoch int32) error {
	switch life := p.life.State(); {
	case life == lifecycle.Removed, life == lifecycle.Opening:
		return kerr.NotLeaderForPartition
	case !p.life.Serves():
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
	if p.leading == nil || len(p.state.ISR) > 1 && p.manager.isolated() {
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
	highWatermark := p.leading.highWatermark(offsets.Flushed, p.manager.eligible, now)
	if p.Settings().Durable && highWatermark > offsets.HighWatermark {
		highWatermark = min(highWatermark, p.leading.syncedByEnough(offsets.Synced, p.manager.eligible, now))
	}
	if highWatermark > offsets.HighWatermark {
		p.log.SetHighWatermark(highWatermark)
		p.notifyLocked(Committed)
	}
	if p.state.SyncRequested {
		p.confirmSyncLocked()
	}
}

// shareCleanedLocked keeps tombstones until every replica has compacted past them. Otherwise a
// replica that was away would keep a value whose tombstone it never saw.
func (p *Partition) shareCleanedLocked() {
	switch {
	case !p.life.State().HasLog():
	case p.leading != nil:
		p.log.SetRemovalLimit(p.leading.cleaned(p.log.CleanedOffset()))
	default:
		p.log.SetRemovalLimit(0) // until the leader says more
	}
}
