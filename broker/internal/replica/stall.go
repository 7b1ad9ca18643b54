package replica

import (
	"sync"
	"time"

	"github.com/ottla-dev/ottla/log"
)

// stalls counts the steps of Apply that have waited for a disk for too long. No later metadata is
// acted on meanwhile, so the broker must not be counted on.
type stalls struct {
	report func(stalled bool)

	mu    sync.Mutex
	count int
}

func (s *stalls) add(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count += change
	s.report(s.count > 0)
}

func (s *stalls) any() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.count > 0
}

// watchStep runs a step of Apply that may wait for the disk of one log.
func (m *Manager) watchStep(id log.ID, step func()) {
	counted := make(chan struct{})
	timer := time.AfterFunc(m.metadata.Config().ReplicaLagTimeMax, func() {
		defer close(counted)
		m.logger.Error("a disk has held up this broker's metadata for replica.lag.time.max.ms; "+
			"it asks to be fenced until the disk answers", "topic", id.Topic, "partition", id.Partition)
		m.stalls.add(1)
	})
	if step(); !timer.Stop() {
		<-counted
		m.stalls.add(-1)
	}
}
