package replica

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/wait"
)

const (
	controllerTimeout = 5 * time.Second
	proposalBackoff   = 50 * time.Millisecond
)

// propose sends the proposals to the controller, many in one call. What it accepts comes back as
// metadata.
func (m *Manager) propose() {
	for {
		select {
		case <-m.proposals.added:
		case <-m.ctx.Done():
			return
		}
		if !m.send(m.proposals.take()) {
			wait.Sleep(m.ctx, proposalBackoff)
		}
	}
}

// send reports false if any proposal has to be sent again.
func (m *Manager) send(queued []*Partition) bool {
	var partitions []*Partition
	var changes []controller.ISRChange
	for _, p := range queued {
		if change, ok := p.proposal(); ok {
			partitions, changes = append(partitions, p), append(changes, change)
		}
	}
	if len(changes) == 0 {
		return true
	}
	ctx, cancel := context.WithTimeout(m.ctx, controllerTimeout)
	defer cancel()
	answers, err := m.controller.ChangeISR(ctx, changes)
	done := true
	for i, p := range partitions {
		if err != nil || p.answered(changes[i], answers[i]) {
			m.proposals.add(p)
			done = false
		}
	}
	return done
}

func (p *Partition) proposal() (controller.ISRChange, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leading == nil || p.leading.proposal == nil {
		return controller.ISRChange{}, false
	}
	change := controller.ISRChange{
		TopicID:        p.id.TopicID,
		Partition:      p.id.Partition,
		LeaderEpoch:    p.state.LeaderEpoch,
		PartitionEpoch: p.state.Epoch,
		ISR:            p.leading.proposal,
		Synced:         p.leading.confirmsSync,
	}
	if p.leading.proposesSuccessor() {
		change.Successor = new(p.leading.successor)
	}
	return change, true
}

// answered takes the controller's ruling, and reports whether the proposal must be sent again.
func (p *Partition) answered(sent controller.ISRChange, answer error) (again bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case answer == nil, p.leading == nil, p.state.Epoch != sent.PartitionEpoch:
		return false
	case errors.Is(answer, kerr.IneligibleReplica):
		p.leading.proposeSame()
		return true
	}
	// After these the controller is ahead of us, and its metadata will settle the matter.
	return !errors.Is(answer, kerr.FencedLeaderEpoch) && !errors.Is(answer, kerr.InvalidUpdateVersion)
}
