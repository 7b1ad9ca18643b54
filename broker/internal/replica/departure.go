package replica

import (
	"context"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// catchUpRound is how long a stopping broker waits for its followers before it asks whether they
// still fetch. The metadata cannot say: without a quorum it lists the dead as running.
const catchUpRound = 4 * time.Second

// StopAppends is the last step before a broker leaves, and needs no controller. From now on the
// replicated partitions that it still leads refuse appends. It lets their followers copy the rest, until
// ctx ends or none of them has fetched for a round of 4 s, and then describes those partitions.
func (m *Manager) StopAppends(ctx context.Context) []controller.Departure {
	m.stopping.Store(true)
	for ctx.Err() == nil {
		began := time.Now()
		awaited := m.awaitFollowers(ctx)
		if !slices.ContainsFunc(awaited, func(id int32) bool { return m.contacts.heardSince(id, began) }) {
			break
		}
	}
	var departures []controller.Departure
	for p := range values[*Partition](&m.replicatedLeaders) {
		d, leads := p.departure()
		if leads {
			departures = append(departures, d)
		}
		if len(d.Lacking) > 0 {
			p.logger().Warn("stopping with acknowledged records that followers lack", "followers", d.Lacking)
		}
	}
	return departures
}

// awaitFollowers waits for one round at most, and returns the brokers that are still worth waiting for.
func (m *Manager) awaitFollowers(ctx context.Context) (brokers []int32) {
	ctx, cancel := context.WithTimeout(ctx, catchUpRound)
	defer cancel()
	for p := range values[*Partition](&m.replicatedLeaders) {
		var awaited []int32
		_ = p.await(ctx, progressed, func() (bool, error) { // when time is up, awaited stands
			awaited = p.awaitedFollowers()
			return len(awaited) == 0, nil
		})
		brokers = append(brokers, awaited...)
	}
	slices.Sort(brokers)
	return slices.Compact(brokers)
}

// awaitedFollowers lists those that lack acknowledged records, and could be elected.
func (p *Partition) awaitedFollowers() []int32 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leading == nil {
		return nil
	}
	return slices.DeleteFunc(p.lackingLocked(), func(id int32) bool {
		return !p.manager.alive(id) || !p.leading.inSync(id) && !slices.Contains(p.state.ELR, id)
	})
}

func (p *Partition) lackingLocked() []int32 {
	return p.leading.lacking(p.log.Offsets().HighWatermark, p.predecessor)
}

func (p *Partition) departure() (d controller.Departure, leads bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leading == nil {
		return d, false
	}
	// What lies beyond was never acknowledged, so a successor may lack it.
	end := max(p.log.Offsets().HighWatermark, p.leading.ackedAlone, p.leading.epochStart)
	return controller.Departure{
		PartitionID: p.partitionID(), LeaderEpoch: p.state.LeaderEpoch, Lacking: p.lackingLocked(),
		End: metadata.LogEnd{LastEpoch: p.log.EpochAt(end - 1), Offset: end},
	}, true
}
