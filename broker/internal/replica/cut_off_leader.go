package replica

import (
	"slices"
	"time"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// A runningSince says since when a leader below min ISR has seen the broker of an eligible leader replica
// running, and in which broker epoch. It is zero for any other follower.
type runningSince struct {
	since       time.Time
	brokerEpoch int64
}

// shouldWithdraw reports whether a leader below min ISR seems to be cut off from its followers, and should
// give the partition to an eligible leader replica (ELR, KIP-966). heard says whether a broker has fetched
// within replica.lag.time.max.ms.
//
// A member of the ELR has every committed record, but may lack later ones that were acknowledged with
// acks=1. If it does, the leader gives those up only while it is refusing acks=all writes.
func (p *Partition) shouldWithdraw(now time.Time, heard func(id int32) bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.leading
	if t == nil {
		return false
	}
	running := t.noteRunningELR(p.manager.metadata.Image(), now)
	if !t.cutOffFrom(running, heard, now) {
		return false
	}
	// An essential topic has no acks=1 writes to lose, because only coordinators write to it. It may also
	// show no refused writes, because a new coordinator writes nothing until its whole log is committed.
	if p.Settings().Essential || now.Sub(t.lastRefusal) <= t.maxLag {
		return true
	}
	lacking := t.lackingAcked(p.log.Offsets().HighWatermark, p.previousLeader)
	return !slices.ContainsFunc(running, func(id int32) bool { return slices.Contains(lacking, id) })
}

// noteRunningELR returns the members of the ELR whose brokers are running, and records since when they have
// been. It returns none unless the ISR is below min ISR.
func (t *tracker) noteRunningELR(image *metadata.Image, now time.Time) (running []int32) {
	for i := range t.followers {
		f := &t.followers[i]
		if !t.underMinISR() || !slices.Contains(t.state.ELR, f.id) || !image.Broker(f.id).Active() {
			f.running = runningSince{}
			continue
		}
		if epoch := image.Broker(f.id).Epoch; f.running.since.IsZero() || f.running.brokerEpoch != epoch {
			f.running = runningSince{since: now, brokerEpoch: epoch}
		}
		running = append(running, f.id)
	}
	return running
}

// cutOffFrom reports whether each of the running replicas has had maxLag to fetch, and none has. The
// controller can reach them, so it is probably the leader that is cut off. A replica that fetches, however
// slowly, is expected to join the ISR.
func (t *tracker) cutOffFrom(running []int32, heard func(id int32) bool, now time.Time) bool {
	return len(running) > 0 && !slices.ContainsFunc(running, func(id int32) bool {
		return heard(id) || now.Sub(t.find(id).running.since) <= t.maxLag
	})
}
