package replica

import (
	"errors"
	"time"

	"github.com/ottla-dev/ottla/controller"
)

const (
	// catchUpLimit is how long a handover pauses appends for the followers to catch up.
	catchUpLimit = 150 * time.Millisecond
	// pauseLimit is the longest pause, including the wait for the controller.
	pauseLimit = 250 * time.Millisecond
	// pauseGap is the least time between two pauses of a partition.
	pauseGap = 500 * time.Millisecond
)

// errPaused never leaves the package: an append that meets it waits for the pause to end.
var errPaused = errors.New("appends are paused for a handover")

// A handoverPause is one attempt to hand a partition over to another replica without losing a record, even
// one that was acknowledged with acks=1. It ends with its leader epoch at the latest.
//
//  1. Appends wait while the followers catch up.
//  2. The leader proposes a candidate that has the whole log as its successor. If no candidate has it
//     within catchUpLimit, the pause ends and the leader goes on as before.
//  3. The controller elects the successor, and the waiting appends fail with NOT_LEADER_OR_FOLLOWER.
//
// If the controller has not answered within pauseLimit, appends go on. The proposal may still take effect,
// so an acks=1 write is then acknowledged only once the successor has it. See [tracker.successorHas].
type handoverPause struct {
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
	leading, err := p.leaderInEpochLocked(h.LeaderEpoch)
	if err != nil || p.pause != nil || leading.proposesSuccessor() || time.Now().Before(leading.nextPause) {
		return
	}
	begun := &handoverPause{candidates: h.Candidates, ended: make(chan struct{})}
	p.pause = begun
	// Wake the followers. A Burst may have appended records without telling them, and this pause may block
	// its end.
	p.notifyLocked(Appended)
	p.continueHandoverLocked()
	p.whilePaused(begun, catchUpLimit, func() {
		// Time is up for the whole ISR to catch up. Any candidate that has caught up will do.
		p.proposeSuccessorLocked()
		if p.leading.proposesSuccessor() {
			p.whilePaused(begun, pauseLimit-catchUpLimit, p.endPauseLocked)
		} else {
			p.endPauseLocked()
		}
	})
}

// whilePaused runs f with p.mu held after a delay, unless the pause has ended by then.
func (p *Partition) whilePaused(current *handoverPause, delay time.Duration, f func()) {
	time.AfterFunc(delay, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.pause == current {
			f()
		}
	})
}

// continueHandoverLocked proposes a successor as soon as the whole ISR has caught up and all records are
// committed. Waiting for that lets this leader answer the acks=all produces that are still pending.
func (p *Partition) continueHandoverLocked() {
	if p.pause == nil {
		return
	}
	offsets := p.log.Offsets()
	if p.leading.inSyncHave(offsets.End) && (offsets.HighWatermark == offsets.End || p.leading.underMinISR()) {
		p.proposeSuccessorLocked()
	}
}

// proposeSuccessorLocked proposes a successor if a candidate has the whole log. It proposes none during a
// write, which may still move the log end offset.
func (p *Partition) proposeSuccessorLocked() {
	if p.writing.log != nil {
		return
	}
	proposed := p.leading.proposeSuccessor(p.pause.candidates, p.log.Offsets().End)
	if proposed {
		p.manager.proposals.add(p)
	}
}

func (p *Partition) endPauseLocked() {
	if p.pause != nil {
		close(p.pause.ended)
		p.pause = nil
		p.leading.nextPause = time.Now().Add(pauseGap)
	}
}

// awaitPauseEnd waits for the current pause to end, which takes at most pauseLimit.
func (p *Partition) awaitPauseEnd() {
	p.mu.Lock()
	current := p.pause
	p.mu.Unlock()
	if current != nil {
		<-current.ended
	}
}
