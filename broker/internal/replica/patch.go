package replica

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/log"
	"github.com/ottla-dev/ottla/log/store"
	"github.com/ottla-dev/ottla/protocol"
)

// maxPatchBackoff is the longest pause between two attempts to patch a log without a leader. Each attempt
// may read a whole segment, here and on every other replica.
const maxPatchBackoff = 5 * time.Minute

// A FetchBatches asks another broker for the batches of a partition, as a [log.Source] does.
type FetchBatches func(ctx context.Context, from *metadata.Broker, id log.ID, offset int64) ([]byte, error)

// A patchBackoff spaces out the attempts to patch a log without a leader. The pause doubles after each
// failure. There is no pause once the running replicas or the format level have changed, since the next
// attempt may then succeed.
type patchBackoff struct {
	asked []int64 // the broker epoch of each replica that was last asked, each followed by the format level
	pause time.Duration
	next  time.Time
}

func (b *patchBackoff) allows(asked []int64, now time.Time) bool {
	return !slices.Equal(asked, b.asked) || !now.Before(b.next)
}

func (b *patchBackoff) failed(asked []int64, now time.Time) {
	if !slices.Equal(asked, b.asked) {
		b.pause = 0
	}
	b.asked = asked
	b.pause = min(max(2*b.pause, repairRetryDelay), maxPatchBackoff)
	b.next = now.Add(b.pause)
}

// fromLeader is the [log.Source] of a repair while another replica leads.
func (p *Partition) fromLeader(offset int64) ([]byte, error) {
	m, status := p.manager, p.Status()
	leader := m.metadata.Image().Broker(status.State.Leader)
	if leader == nil || leader.ID == m.self || status.Removed {
		return nil, errors.New("no other replica leads")
	}
	return m.fetchFromLeader(m.ctx, leader, p.id, offset)
}

// patchWithoutLeader patches the log from whichever other replicas are running, even damaged ones.
func (p *Partition) patchWithoutLeader(l *log.Log) error {
	m, image := p.manager, p.manager.metadata.Image()
	var sources []log.Source
	var asked []int64
	for _, id := range p.Status().State.Replicas {
		if broker := image.Broker(id); id != m.self && broker.Active() {
			asked = append(asked, broker.Epoch, int64(image.Level()))
			sources = append(sources, func(offset int64) ([]byte, error) {
				if err := image.Level().Require(format.Level2, "mending a replica without a leader"); err != nil {
					return nil, err
				}
				return m.fetchFromReplica(m.ctx, broker, p.id, offset)
			})
		}
	}
	if !p.patchBackoff.allows(asked, time.Now()) {
		return store.ErrNoSource
	}
	err := m.logs.Patch(l, sources)
	if err == nil {
		p.patchBackoff = patchBackoff{}
	} else {
		p.patchBackoff.failed(asked, time.Now())
	}
	return err
}

// ReadForPatch returns this replica's intact batches from offset on, for another broker that is patching
// its own replica. It is the other end of Options.FetchFromReplica.
func (m *Manager) ReadForPatch(topicID protocol.TopicID, partition int32, offset int64) ([]byte, error) {
	p := m.Find(topicID, partition)
	if p == nil {
		return nil, nil
	}
	return m.logs.ReadForPatch(p.id, offset)
}
