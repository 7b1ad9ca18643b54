package node_test

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/broker/internal/replica/replicatest"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
)

func TestASecondStopWaitsForTheFirstWhileTimePasses(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		n := startLone(t, nil)
		n.disk.Inject(func(vfs.Op, string) error {
			time.Sleep(time.Second)
			return nil
		})
		closed := make(chan error)
		go func() { closed <- n.Close() }()
		synctest.Wait()

		n.Abort()
		select {
		case <-n.Done():
		default:
			t.Error("Abort returned while the node was still stopping")
		}
		if err := <-closed; err != nil {
			t.Error(err)
		}
	})
}

func TestAStopReportsALogThatIsOffline(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		n := startLone(t, nil)
		n.createTopic("t")
		p, err := n.Replicas().Partition(n.Image().Topic("t"), 0)
		n.check(err)
		n.disk.Inject(func(vfs.Op, string) error { return syscall.EIO })
		if _, err := p.Append(replicatest.Batch(1), replica.AnyEpoch, replica.AcksLeader, time.Now()); err == nil {
			t.Fatal("the append did not fail")
		}
		n.disk.Inject(nil)
		if err := n.Close(); !errors.Is(err, syscall.EIO) || !strings.Contains(err.Error(), `"t-0"`) {
			t.Errorf("the stop gave %v", err)
		}
	})
}
