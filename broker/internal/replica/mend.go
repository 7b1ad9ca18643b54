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

// maxMendPause is the longest pause between two attempts to mend a log without a leader. Each may
// read a whole segment here and on every other replica.
const maxMendPause = 5 * time.Minute

// A FetchBatches asks another broker for the batches of a partition, as a [log.Source] does.
type FetchBatches func(ctx context.Context, from *metadata.Broker, id log.ID, offset int64) ([]byte, error)

// mendPace spaces the attempts that found the same replicas wanting. It belongs to the repair.
type mendPace struct {
	asked []int64 // the broker epoch of each, and the format level
	pause time.Duration
	next  time.Time
}

func (m *mendPace) allows(asked []int64, now time.Time) bool {
	return !slices.Equal(asked, m.asked) || !now.Before(m.next)
}

func (m *mendPace) failed(asked []int64, now time.Time) {
	if !slices.Equal(asked, m.asked) {
		m.pause = 0
	}
	m.asked, m.pause = asked, min(max(2*m.pause, repairRetryDelay), maxMendPause)
	m.next = now.Add(m.pause)
}

// fromLeader is the source of a repair while another replica leads.
func (p *Partition) fromLeader(offset int64) ([]byte, error) {
	m, status := p.manager, p.Status()
	leader := m.metadata.Image().Broker(status.State.Leader)
	if leader == nil || leader.ID == m.self || status.Removed {
		return nil, errors.New("no other replica leads")
	}
	return m.fetchCommitted(m.ctx, leader, p.id, offset)
}

// mendWithoutLeader patches the log from whichever replicas are running, damaged ones too.
func (p *Partition) mendWithoutLeader(l *log.Log) error {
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
				return m.borrow(m.ctx, broker, p.id, offset)
			})
		}
	}
	if !p.mendPace.allows(asked, time.Now()) {
		return store.ErrNoSource
	}
	err := m.logs.Mend(l, sources)
	if err == nil {
		p.mendPace = mendPace{}
	} else {
		p.mendPace.failed(asked, time.Now())
	}
	return err
}

// Lend gives another broker, which mends its replica, the sound batches of this one from an offset.
func (m *Manager) Lend(topicID protocol.TopicID, partition int32, offset int64) ([]byte, error) {
	p := m.Find(topicID, partition)
	if p == nil {
		return nil, nil
	}
	return m.logs.Lend(p.id, offset)
}
