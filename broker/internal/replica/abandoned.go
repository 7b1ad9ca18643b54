package replica

import (
	"slices"
	"time"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// awaited says since when a leader has seen an eligible replica run, and in which process. It is zero
// for any other follower.
type awaited struct {
	since       time.Time
	brokerEpoch int64
}

// abandoned reports a leader that should make way for an eligible replica. heard says whether a broker
// has fetched within replica.lag.time.max.ms.
//
// An eligible replica has every committed record, but not those that were acknowledged with acks=1
// beyond them. Those are given up only for the sake of acks=all writes that are being refused.
func (p *Partition) abandoned(now time.Time, heard func(id int32) bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.leading
	if t == nil {
		return false
	}
	running := t.noteEligible(p.manager.metadata.Image(), now)
	if !t.cutOffFrom(running, heard, now) {
		return false
	}
	// Only coordinators write to an essential topic. They use acks=all, and a new one writes nothing
	// until its log is committed.
	if p.Settings().Essential || now.Sub(t.refused) <= t.maxLag {
		return true
	}
	lacking := t.lacking(p.log.Offsets().HighWatermark, p.predecessor)
	return !slices.ContainsFunc(running, func(id int32) bool { return slices.Contains(lacking, id) })
}

// noteEligible returns the eligible replicas whose brokers run, and notes since when they do.
func (t *tracker) noteEligible(image *metadata.Image, now time.Time) (running []int32) {
	for i := range t.followers {
		f := &t.followers[i]
		if !t.underMinISR() || !slices.Contains(t.state.ELR, f.id) || !image.Broker(f.id).Active() {
			f.awaited = awaited{}
			continue
		}
		if epoch := image.Broker(f.id).Epoch; f.awaited.since.IsZero() || f.awaited.brokerEpoch != epoch {
			f.awaited = awaited{since: now, brokerEpoch: epoch}
		}
		running = append(running, f.id)
	}
	return running
}

// cutOffFrom reports that each of the running replicas has had maxLag to fetch, and that none has. The
// controller reaches them, so it is probably the leader that is cut off. One that fetches, however
// slowly, will join the ISR.
func (t *tracker) cutOffFrom(running []int32, heard func(id int32) bool, now time.Time) bool {
	return len(running) > 0 && !slices.ContainsFunc(running, func(id int32) bool {
		return heard(id) || now.Sub(t.find(id).awaited.since) <= t.maxLag
	})
}
