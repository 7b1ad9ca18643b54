package replica

import (
	"context"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/replica/lifecycle"
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/wait"
)

// gatherDelay is the wait before a call, so that the replicas of a disk that has just failed share one.
const gatherDelay = 10 * time.Millisecond

// A controllerCall is Resign, Withdraw or Reinstate of a [Controller]. It returns the index of the first
// metadata image that shows the outcome.
type controllerCall func(ctx context.Context, partitions []controller.PartitionID) (uint64, error)

// A lifecycleCall is one of the life cycle's calls to the controller, with the replicas that wait to make
// it.
type lifecycleCall struct {
	action  lifecycle.Action
	call    controllerCall
	waiting *queue
}

type lifecycleCalls struct {
	added                       wait.Signal
	resign, withdraw, reinstate lifecycleCall
}

func newLifecycleCalls(c Controller) lifecycleCalls {
	added := wait.NewSignal()
	return lifecycleCalls{
		added:     added,
		resign:    lifecycleCall{action: lifecycle.Resign, call: c.Resign, waiting: newQueue(added)},
		withdraw:  lifecycleCall{action: lifecycle.Withdraw, call: c.Withdraw, waiting: newQueue(added)},
		reinstate: lifecycleCall{action: lifecycle.Reinstate, call: c.Reinstate, waiting: newQueue(added)},
	}
}

// sendLifecycleCalls makes the calls, each for many replicas. A replica whose call failed or changed
// nothing asks again at once. So the pause between rounds grows for as long as there is more to send.
func (m *Manager) sendLifecycleCalls() {
	pause := wait.Backoff{First: gatherDelay, Max: RetryDelay}
	calls := []lifecycleCall{m.lifecycleCalls.resign, m.lifecycleCalls.withdraw, m.lifecycleCalls.reinstate}
	for {
		select {
		case <-m.lifecycleCalls.added:
		case <-m.ctx.Done():
			return
		}
		if !pause.Sleep(m.ctx) {
			return
		}
		for _, c := range calls {
			m.sendLifecycleCall(c)
		}
		if len(m.lifecycleCalls.added) == 0 {
			pause.Reset()
		}
	}
}

// sendLifecycleCall makes one call. It tells the replicas of a success only once the broker's metadata
// shows the outcome, as the life cycle requires.
func (m *Manager) sendLifecycleCall(c lifecycleCall) {
	var replicas []*Partition
	var ids []controller.PartitionID
	for _, p := range c.waiting.take() {
		// A removed replica is left out. The partition may have been assigned to this broker again, and the
		// call would then affect the new replica.
		if !p.Status().Removed {
			replicas, ids = append(replicas, p), append(ids, p.partitionID())
		}
	}
	if len(ids) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(m.ctx, controllerTimeout)
	defer cancel()
	index, err := c.call(ctx, ids)
	if err == nil {
		err = m.metadata.AwaitIndex(ctx, index)
	}
	for _, p := range replicas {
		p.finishAction(c.action, err)
	}
}

func (p *Partition) partitionID() controller.PartitionID {
	return controller.PartitionID{TopicID: p.id.TopicID, Partition: p.id.Partition}
}
