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

// A handoverTask is the handovers that one leader is asked for.
type handoverTask struct {
	Handovers []Handover
	Index     uint64 // on which the broker must act first
}

// handoverMail holds the handovers until the next heartbeats of their leaders, at most one for each
// partition. A reply may be lost, since each handover is asked for again. It is safe for concurrent use.
type handoverMail struct {
	mu       sync.Mutex
	byLeader map[int32]map[PartitionID]Handover
	index    uint64
}

func (m *handoverMail) put(handovers []Handover, index uint64) {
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

// take returns nil if the leader has none waiting.
func (m *handoverMail) take(leader int32) *handoverTask {
	m.mu.Lock()
	defer m.mu.Unlock()
	waiting := m.byLeader[leader]
	if len(waiting) == 0 {
		return nil
	}
	delete(m.byLeader, leader)
	return &handoverTask{Handovers: slices.Collect(maps.Values(waiting)), Index: m.index}
}

// askForHandovers passes handovers to their leaders. The current image must show what led to them.
func (a *active) askForHandovers(handovers []Handover) {
	if len(handovers) > 0 {
		a.brokers.handovers.put(handovers, a.image().Index())
		a.brokers.announce()
	}
}

// awaitHandovers asks for handovers again each second, until they have happened or limit has passed.
func (a *active) awaitHandovers(ctx context.Context, handovers []Handover, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	done := func(image *metadata.Image) bool {
		handovers = state.View{Image: image}.Pending(handovers)
		return len(handovers) == 0
	}
	for {
		round, cancel := context.WithTimeout(ctx, upkeepInterval)
		_, err := a.machine.image.await(round, done)
		cancel()
		if err == nil || ctx.Err() != nil {
			return
		}
		a.askForHandovers(handovers)
	}
}

// passOnHandovers gives the broker each task once it has acted on the metadata behind it.
func (c *Client) passOnHandovers(handOver func([]Handover)) {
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
