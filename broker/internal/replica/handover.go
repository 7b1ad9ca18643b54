package replica

import (
	"errors"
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
	if p.pause == nil {
		return
	}
	offsets := p.log.Offsets()
	if p.leading.inSyncHave(offsets.End) && (offsets.HighWatermark == offsets.End || p.leading.underMinISR()) {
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
