package fault

import (
	"testing"
	"time"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
)

// Java goes on to the new leader while batches that are stored still await the old one's replies.
// It retries those when they time out, long after they were the latest.
func TestRetriesSucceedAfterTheProducerHasMovedOnToANewLeader(t *testing.T) {
	cluster := harness.Start(t, harness.Options{Product: harness.Ottla, Nodes: 3, Relayed: true})
	r := &round{t: t, cluster: cluster, own: drive.Connect(t, cluster), topic: "retried"}
	r.own.CreateTopic(r.topic, partitions, nil)
	java := r.startJava()
	for _, n := range cluster.Nodes() {
		r.own.AwaitInSync()
		r.awaitProgress()
		cluster.Impair(func(f harness.Flow) harness.Impairment {
			return harness.Impairment{Cut: f.From == n.ID() && f.To == harness.Clients}
		})
		time.Sleep(200 * time.Millisecond) // five requests are stored, and unanswered
		drive.Must(t, n.Pause())
		time.Sleep(clientTimeout + time.Second)
		drive.Must(t, n.Resume())
		cluster.Impair(nil)
	}
	r.own.AwaitInSync()
	r.awaitProgress()
	java.MustBeRunning()
}
