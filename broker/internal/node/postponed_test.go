package node_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/ottla-dev/ottla/broker/internal/replica"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
)

func TestATopicCreatedOnAFullDiskIsServedOnceThereIsRoom(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		n := startLone(t, nil)
		n.disk.Inject(func(op vfs.Op, _ string) error {
			if op == vfs.OpMkdir {
				return syscall.ENOSPC
			}
			return nil
		})
		n.createTopic("t")
		time.Sleep(time.Minute)

		n.disk.Inject(nil)
		time.Sleep(2 * replica.RetryDelay)
		p, err := n.Replicas().Partition(n.Image().Topic("t"), 0)
		n.check(err)
		n.check(p.Writable(replica.AnyEpoch, true))
	})
}
