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

// sendProposals sends the leaders' ISR proposals to the controller, many in one call. It corresponds to
// Kafka's AlterPartitionManager. A proposal that is accepted takes effect only when it comes back as
// metadata.
func (m *Manager) sendProposals() {
	for {
		select {
		case <-m.proposals.added:
		case <-m.ctx.Done():
			return
		}
		done := m.sendProposalBatch(m.proposals.take())
		if !done {
			wait.Sleep(m.ctx, proposalBackoff)
		}
	}
}

// sendProposalBatch makes one call, and queues again the proposals that have to be repeated. It returns
// false if there are any.
func (m *Manager) sendProposalBatch(queued []*Partition) bool {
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
	answers, err := m.controller.AlterPartition(ctx, changes)
	done := true
	for i, p := range partitions {
		again := err != nil
		if err == nil {
			again = p.handleProposalAnswer(changes[i], answers[i])
		}
		if again {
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

// handleProposalAnswer acts on the controller's answer, and reports whether a proposal must be sent again.
func (p *Partition) handleProposalAnswer(sent controller.ISRChange, answer error) (again bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case answer == nil, p.leading == nil, p.state.Epoch != sent.PartitionEpoch:
		return false
	case errors.Is(answer, kerr.IneligibleReplica):
		// An earlier attempt may still be accepted, so the proposal cannot just be dropped. Replace it with
		// one that raises the partition epoch.
		p.leading.proposeCurrentISR()
		return true
	}
	// These two errors mean that the controller has a newer state, which will end the proposal when it
	// arrives.
	return !errors.Is(answer, kerr.FencedLeaderEpoch) && !errors.Is(answer, kerr.InvalidUpdateVersion)
}
