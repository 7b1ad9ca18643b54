package replica

import (
	"context"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// catchUpRound is how long a stopping broker waits for its followers before it checks whether they still
// fetch. It cannot go by the metadata: without a quorum, dead brokers are never fenced.
const catchUpRound = 4 * time.Second

// StopAppends is the last step of a controlled shutdown before the broker tells the controller that it
// leaves. It needs no controller itself.
//
// From now on, the replicated partitions that the broker still leads refuse appends. StopAppends waits for
// their followers to copy the acknowledged records, until ctx ends or none of those that lack some has
// fetched for 4 s. It returns a description of each such partition for the controller.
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

// awaitFollowers waits for at most catchUpRound, and returns the brokers that awaitedFollowers still lists.
func (m *Manager) awaitFollowers(ctx context.Context) (brokers []int32) {
	ctx, cancel := context.WithTimeout(ctx, catchUpRound)
	defer cancel()
	for p := range values[*Partition](&m.replicatedLeaders) {
		var awaited []int32
		// After a timeout, awaited has the result of the last check.
		_ = p.await(ctx, followerFetched, func() (bool, error) {
			awaited = p.awaitedFollowers()
			return len(awaited) == 0, nil
		})
		brokers = append(brokers, awaited...)
	}
	slices.Sort(brokers)
	return slices.Compact(brokers)
}

// awaitedFollowers lists the running followers that lack acknowledged records and could be elected.
func (p *Partition) awaitedFollowers() []int32 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leading == nil {
		return nil
	}
	return slices.DeleteFunc(p.lackingAckedLocked(), func(id int32) bool {
		return !p.manager.alive(id) || !p.leading.inSync(id) && !slices.Contains(p.state.ELR, id)
	})
}

func (p *Partition) lackingAckedLocked() []int32 {
	return p.leading.lackingAcked(p.log.Offsets().HighWatermark, p.previousLeader)
}

func (p *Partition) departure() (d controller.Departure, leads bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leading == nil {
		return d, false
	}
	// No record above end was acknowledged, so the next leader need not have it.
	end := max(p.log.Offsets().HighWatermark, p.leading.leaderAckedEnd, p.leading.epochStart)
	return controller.Departure{
		PartitionID: p.partitionID(), LeaderEpoch: p.state.LeaderEpoch, Lacking: p.lackingAckedLocked(),
		End: metadata.LogEnd{LastEpoch: p.log.EpochAt(end - 1), Offset: end},
	}, true
}
