package shard

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/shard/shardtest"
)

// launch writes "decided" and launches run, after which the machine writes "done".
func (f *fixture) launch(run func(context.Context, int32)) {
	f.Get(0).Post(func(n *notebook) {
		_ = n.write("decided")
		n.env.Launch(Task{Run: run, Done: func() { _ = n.write("done") }})
	})
	synctest.Wait()
}

func TestATaskWaitsForTheCommitHoweverThatFails(t *testing.T) {
	withShard(t, func(f *fixture) {
		var ranIn atomic.Int32
		f.log.Set(shardtest.Faults{Lagging: true})
		f.launch(func(_ context.Context, leaderEpoch int32) { ranIn.Store(leaderEpoch) })
		for _, failure := range []error{nil, kerr.NotEnoughReplicasAfterAppend, kerr.NotLeaderForPartition} {
			f.log.Set(shardtest.Faults{Lagging: true, Await: failure})
			time.Sleep(2 * commitTimeout)
		}
		if ranIn.Load() != 0 {
			f.Fatal("the task acted on a write that a failover could undo")
		}
		f.log.Set(shardtest.Faults{})
		time.Sleep(2 * replicaPollInterval)
		f.wantWords("decided done")
		if epoch := ranIn.Load(); epoch != 1 {
			f.Errorf("the task ran in epoch %d", epoch)
		}
	})
}

func TestADroppedMachinesTaskEndsBeforeTheNextOneLoads(t *testing.T) {
	withShard(t, func(f *fixture) {
		var loadsAtEnd atomic.Int32
		f.launch(func(ctx context.Context, _ int32) {
			<-ctx.Done()
			time.Sleep(time.Minute)
			loadsAtEnd.Store(f.loads.Load())
		})
		f.log.Set(shardtest.Faults{Append: errors.New("disk failed")})
		f.wantCode(f.write("lost"), kerr.NotCoordinator)
		f.log.Set(shardtest.Faults{})
		time.Sleep(2 * time.Minute)
		f.wantWords("decided")
		if loads := loadsAtEnd.Load(); loads != 1 {
			f.Errorf("the task ended after %d loads", loads)
		}
	})
}
