package node_test

import (
	"testing"

	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/internal/vfs"
)

func TestALogThatWasNeverSyncedIsNotReplacedWhileItsDirectoryIsOutOfReach(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		n := startLone(t, map[string]string{"log.dirs": "/data,/second", "num.partitions": "2"})
		n.createTopic("t")
		topic := n.Image().Topic("t")
		for p := range n.Replicas().All() { // one in each directory
			n.appendTo(p)
		}
		restart := func(faults vfs.Faults) (records int64, unreadable int) {
			n.disk.Kill()
			n.Abort()
			n.disk.Degrade(faults)
			n = n.start()
			for partition := range topic.PartitionCount() {
				summary := n.Replicas().LogEnd(topic.ID, partition)
				end, state := summary.End, summary.State
				records += end
				if state == controller.LogUnreadable {
					unreadable++
				}
			}
			return records, unreadable
		}

		if records, unreadable := restart(vfs.Faults{Under: "/second", ErrorRate: 1}); records != 1 || unreadable != 1 {
			t.Errorf("without the directory there are %d records and %d unreadable logs", records, unreadable)
		}
		if records, unreadable := restart(vfs.Faults{}); records != 2 || unreadable != 0 {
			t.Errorf("with it back there are %d records and %d unreadable logs", records, unreadable)
		}
	})
}
