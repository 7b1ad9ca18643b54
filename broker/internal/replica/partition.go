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

// A Partition is this broker's replica of one partition. It has no goroutine of its own: request handlers,
// the fetcher, the metadata loop and the disk workers all call into it.
//
// Three fields make up its role:
//
//   - state is the partition's metadata, as the controller last committed it.
//   - life is the replica's life cycle, which says whether its log may be used. Only stepLocked changes it.
//     Whenever the life cycle says that the replica has a log, log is that one.
//   - leading is the leader's tracker. It is set while the life cycle says that the replica leads, with one
//     exception: a new leader epoch first waits for any write of an earlier epoch to end. See [write].
//
// A method that touches the disk checks the role under mu, and releases mu for the I/O. The role may
// therefore have changed by the time that the I/O ends.
type Partition struct {
	manager     *Manager
	id          log.ID
	topic       *localTopic
	settings    atomic.Pointer[Settings]
	pendingRole atomic.Pointer[pendingRole] // set while requests should wait for the role; written under mu

	patchBackoff patchBackoff // used only by the repair, of which one runs at a time

	mu             sync.Mutex // protects the fields below; never held across I/O
	life           lifecycle.Replica
	state          *metadata.Partition
	previousLeader int32    // the leader of the previous leader epoch, or NoLeader if unknown
	log            *log.Log // nil until it is first opened; a repair replaces it
	dir            string   // the log directory that holds the log, or will
	leading        *tracker
	pause          *handoverPause // set only while leading is
	writing        write          // the write that has the write turn, or zero
	turnChanged    sync.Cond      // signalled when the write turn becomes free or the role changes
	syncWaiter     wait.Signal    // see NotifyAfterSync; nil if the fetcher awaits no sync
	trimOffsets    trimOffsets
	backlog        backlog // used while this replica is a follower that balancing has added
	copySync       copySync
	compactedCopy  compactedCopy
	watchers       []subscription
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

// ServingLog returns the log for a request to use. It fails unless the replica serves, as a leader or a
// follower.
func (p *Partition) ServingLog() (*log.Log, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log, p.checkServingLocked(AnyEpoch)
}

// checkServingLocked returns an error unless the replica can serve a request made in the given leader
// epoch.
func (p *Partition) checkServingLocked(leaderEpoch int32) error {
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

// leaderLocked is checkServingLocked for a request that only the leader may serve. It returns the tracker.
func (p *Partition) leaderLocked(leaderEpoch int32) (*tracker, error) {
	if err := p.checkServingLocked(leaderEpoch); err != nil {
		return nil, err
	}
	// A broker that is cut off from the cluster has probably lost the leadership without knowing it. It
	// goes on serving only if it is the whole ISR.
	if p.leading == nil || len(p.state.ISR) > 1 && p.manager.isolated() {
		return nil, kerr.NotLeaderForPartition
	}
	return p.leading, nil
}

// leaderInEpochLocked is leaderLocked for work that this broker began in the given leader epoch. Any other
// epoch gives NOT_LEADER_OR_FOLLOWER, and not the errors for a client whose epoch is wrong.
func (p *Partition) leaderInEpochLocked(leaderEpoch int32) (*tracker, error) {
	if leaderEpoch != AnyEpoch && leaderEpoch != p.state.LeaderEpoch {
		return nil, kerr.NotLeaderForPartition
	}
	return p.leaderLocked(AnyEpoch)
}

// advanceHighWatermarkLocked raises a leader's high watermark as far as its replicas allow. It corresponds
// to Kafka's maybeIncrementLeaderHW.
func (p *Partition) advanceHighWatermarkLocked(now time.Time) {
	offsets := p.log.Offsets()
	highWatermark := p.leading.highWatermark(offsets.Flushed, p.manager.isrEligible, now)
	if p.Settings().Durable && highWatermark > offsets.HighWatermark {
		highWatermark = min(highWatermark, p.leading.syncedByEnough(offsets.Synced, p.manager.isrEligible, now))
	}
	if highWatermark > offsets.HighWatermark {
		p.log.SetHighWatermark(highWatermark)
		p.notifyLocked(Committed)
	}
	if p.state.SyncRequested {
		p.confirmSyncLocked()
	}
}

// updateRemovalLimitLocked tells the log below which offset compaction may remove tombstones and markers.
// That is the offset that every replica has compacted past. Without the limit, a replica that was away
// would keep a value whose tombstone it never saw.
func (p *Partition) updateRemovalLimitLocked() {
	switch {
	case !p.life.State().HasLog():
	case p.leading != nil:
		p.log.SetRemovalLimit(p.leading.minCleaned(p.log.CleanedOffset()))
	default:
		p.log.SetRemovalLimit(0) // a follower learns the limit from its leader's replies
	}
}
