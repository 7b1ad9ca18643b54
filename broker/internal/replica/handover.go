package replica

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/controller"
)

const (
	// catchUpLimit is how long a handover holds appends back for its followers.
	catchUpLimit = 150 * time.Millisecond
	// pauseLimit is how long it holds them back in all, with the wait for the controller.
	pauseLimit = 250 * time.Millisecond
	// pauseGap is how long a leader takes appends between two tries.
	pauseGap = 500 * time.Millisecond
	// lastCatchUpLimit is how long a stopping broker waits for followers after its last append.
	lastCatchUpLimit = 4 * time.Second
)

// errPaused never leaves the package: an append that meets it waits for the pause to end.
var errPaused = errors.New("appends are paused for a handover")

// A pause is one try at handing a partition over. It belongs to one leader epoch, and ends with it.
//
// No acknowledged record may be missing on the successor. So appends wait while the followers catch
// up, and the leader then proposes one that has the whole log. If none does within catchUpLimit, the
// leader goes on as before. If the controller has not answered within pauseLimit, the proposal may
// yet take effect: appends go on, but acks=1 waits for the successor. See [tracker.successorHas].
type pause struct {
	candidates []int32
	ended      chan struct{}
}

// HandOver begins to give partitions to other replicas, as the controller has asked. It does not wait.
func (m *Manager) HandOver(handovers []controller.Handover) {
	for _, h := range handovers {
		if p := m.Find(h.TopicID, h.Partition); p != nil {
			p.beginPause(h)
		}
	}
}

func (p *Partition) beginPause(h controller.Handover) {
	p.mu.Lock()
	defer p.mu.Unlock()
	leading, err := p.tenureLocked(h.LeaderEpoch)
	if err != nil || p.pause != nil || leading.proposesSuccessor() || time.Now().Before(leading.nextPause) {
		return
	}
	begun := &pause{candidates: h.Candidates, ended: make(chan struct{})}
	p.pause = begun
	p.notifyLocked(Appended) // the end of a burst may be waiting behind this pause
	p.continueHandoverLocked()
	p.whilePaused(begun, catchUpLimit, func() {
		// A follower that lags must not keep the partition from one that does not.
		if p.proposeSuccessorLocked() {
			p.whilePaused(begun, pauseLimit-catchUpLimit, p.endPauseLocked)
		} else {
			p.endPauseLocked()
		}
	})
}

// whilePaused runs f with p.mu held after a delay, unless the pause has ended by then.
func (p *Partition) whilePaused(current *pause, delay time.Duration, f func()) {
	time.AfterFunc(delay, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.pause == current {
			f()
		}
	})
}

// continueHandoverLocked proposes a successor as soon as the whole ISR has caught up. Producers that
// wait for acks=all then get their answers from this leader.
func (p *Partition) continueHandoverLocked() {
	if p.pause != nil && p.leading.inSyncHave(p.log.Offsets().End) {
		p.proposeSuccessorLocked()
	}
}

// proposeSuccessorLocked reports whether a successor has been proposed, now or before.
func (p *Partition) proposeSuccessorLocked() bool {
	if p.writing.log == nil && p.leading.proposeSuccessor(p.pause.candidates, p.log.Offsets().End) {
		p.manager.proposals.add(p)
	}
	return p.leading.proposesSuccessor()
}

func (p *Partition) endPauseLocked() {
	if p.pause != nil {
		close(p.pause.ended)
		p.pause, p.leading.nextPause = nil, time.Now().Add(pauseGap)
	}
}

// awaitPauseEnd returns within pauseLimit.
func (p *Partition) awaitPauseEnd() {
	p.mu.Lock()
	current := p.pause
	p.mu.Unlock()
	if current != nil {
		<-current.ended
	}
}

// StopAppends is the last step before a broker leaves. From now on the replicated partitions that it
// still leads refuse appends. It gives their running followers up to 4 s to copy the rest, and returns
// those that then lack acknowledged records, and so must not be elected while this broker is away.
func (m *Manager) StopAppends(ctx context.Context) []controller.Shortfall {
	m.stopping.Store(true)
	ctx, cancel := context.WithTimeout(ctx, lastCatchUpLimit)
	defer cancel()
	var shortfalls []controller.Shortfall
	for p := range values[*Partition](&m.replicatedLeaders) {
		var found controller.Shortfall
		_ = p.await(ctx, progressed, func() (done bool, _ error) { // when time is up, found stands
			found, done = p.shortfall()
			return done, nil
		})
		if len(found.Followers) > 0 {
			p.logger().Warn("stopping with acknowledged records that followers lack: "+
				"they will not be elected until they have copied them", "followers", found.Followers)
			shortfalls = append(shortfalls, found)
		}
	}
	return shortfalls
}

// shortfall lists the followers that lack acknowledged records. It is final unless one of them is
// running and could be elected.
func (p *Partition) shortfall() (found controller.Shortfall, final bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leading == nil {
		return found, true
	}
	found = controller.Shortfall{
		PartitionID: p.partitionID(), LeaderEpoch: p.state.LeaderEpoch,
		Followers: p.leading.lacking(p.log.Offsets().HighWatermark, p.predecessor),
	}
	worthWaiting := func(id int32) bool {
		return p.manager.alive(id) && (p.leading.inSync(id) || slices.Contains(p.state.ELR, id))
	}
	return found, !slices.ContainsFunc(found.Followers, worthWaiting)
}
