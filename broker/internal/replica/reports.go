package replica

import (
	"context"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/replica/lifecycle"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/wait"
)

// gatherDelay lets the replicas of a disk that has just failed share one call.
const gatherDelay = 10 * time.Millisecond

// A controllerCall names replicas to the controller. It returns the metadata index at which the
// outcome shows.
type controllerCall func(ctx context.Context, partitions []controller.PartitionID) (uint64, error)

// A report is one of the life cycle's calls to the controller, with the replicas that wait to make it.
type report struct {
	action  lifecycle.Action
	call    controllerCall
	waiting *queue
}

type reports struct {
	added                       wait.Signal
	resign, withdraw, reinstate report
}

func newReports(c Controller) reports {
	added := wait.NewSignal()
	return reports{
		added:     added,
		resign:    report{action: lifecycle.Resign, call: c.Resign, waiting: newQueue(added)},
		withdraw:  report{action: lifecycle.Withdraw, call: c.Withdraw, waiting: newQueue(added)},
		reinstate: report{action: lifecycle.Reinstate, call: c.Reinstate, waiting: newQueue(added)},
	}
}

// sendReports makes the calls, each for many replicas. A replica whose call failed or changed
// nothing asks again at once, so the pause grows for as long as there is more to send.
func (m *Manager) sendReports() {
	pause := wait.Backoff{First: gatherDelay, Max: RetryDelay}
	for {
		select {
		case <-m.reports.added:
		case <-m.ctx.Done():
			return
		}
		if !pause.Sleep(m.ctx) {
			return
		}
		for _, r := range []report{m.reports.resign, m.reports.withdraw, m.reports.reinstate} {
			m.sendReport(r)
		}
		if len(m.reports.added) == 0 {
			pause.Reset()
		}
	}
}

func (m *Manager) sendReport(r report) {
	var replicas []*Partition
	var ids []controller.PartitionID
	for _, p := range r.waiting.take() {
		// The partition may have been assigned to this broker again, as another replica.
		if !p.Status().Removed {
			replicas, ids = append(replicas, p), append(ids, p.partitionID())
		}
	}
	if len(ids) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(m.ctx, controllerTimeout)
	defer cancel()
	index, err := r.call(ctx, ids)
	if err == nil {
		err = m.metadata.AwaitIndex(ctx, index)
	}
	for _, p := range replicas {
		p.finish(r.action, err)
	}
}

func (p *Partition) partitionID() controller.PartitionID {
	return controller.PartitionID{TopicID: p.id.TopicID, Partition: p.id.Partition}
}
