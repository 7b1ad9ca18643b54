package controller

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/metadata"
)

type (
	// A Handover asks a leader to give its partition to another replica.
	Handover = state.Handover
	// A Departure describes a partition that a stopping broker still leads after its last write.
	Departure = state.Departure
)

// A handoverTask holds the handovers that one leader is asked to make.
type handoverTask struct {
	Handovers []Handover
	Index     uint64 // the broker must apply this image first
}

// pendingHandovers holds handovers until they go out in the reply to their leader's heartbeat. It holds
// at most one for each partition. A lost reply does no harm, because the controller asks again until the
// handover has happened. It is safe for concurrent use.
type pendingHandovers struct {
	mu       sync.Mutex
	byLeader map[int32]map[PartitionID]Handover
	index    uint64
}

func (m *pendingHandovers) put(handovers []Handover, index uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byLeader == nil {
		m.byLeader = map[int32]map[PartitionID]Handover{}
	}
	for _, h := range handovers {
		if m.byLeader[h.Leader] == nil {
			m.byLeader[h.Leader] = map[PartitionID]Handover{}
		}
		m.byLeader[h.Leader][h.PartitionID] = h
	}
	m.index = max(m.index, index)
}

// take removes and returns a leader's handovers, or returns nil if it has none.
func (m *pendingHandovers) take(leader int32) *handoverTask {
	m.mu.Lock()
	defer m.mu.Unlock()
	waiting := m.byLeader[leader]
	if len(waiting) == 0 {
		return nil
	}
	delete(m.byLeader, leader)
	return &handoverTask{Handovers: slices.Collect(maps.Values(waiting)), Index: m.index}
}

// askForHandovers sends handovers to their leaders. The decision that produced them must already be in
// the current image.
func (a *activeController) askForHandovers(handovers []Handover) {
	if len(handovers) > 0 {
		a.brokers.handovers.put(handovers, a.image().Index())
		a.brokers.wakeHeartbeats()
	}
}

// awaitHandovers waits, for at most limit, until the handovers have happened. It asks for them again each
// second.
func (a *activeController) awaitHandovers(ctx context.Context, handovers []Handover, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	done := func(image *metadata.Image) bool {
		handovers = state.View{Image: image}.PendingHandovers(handovers)
		return len(handovers) == 0
	}
	for {
		round, cancel := context.WithTimeout(ctx, periodicInterval)
		_, err := a.machine.image.await(round, done)
		cancel()
		if err == nil || ctx.Err() != nil {
			return
		}
		a.askForHandovers(handovers)
	}
}

// deliverHandovers passes each task to handOver, once the broker has applied the image that the task is
// based on.
func (c *Client) deliverHandovers(handOver func([]Handover)) {
	ctx := c.node.ctx
	for {
		select {
		case task := <-c.handovers:
			if _, err := c.applied.await(ctx, func(applied uint64) bool { return applied >= task.Index }); err == nil {
				handOver(task.Handovers)
			}
		case <-ctx.Done():
			return
		}
	}
}
