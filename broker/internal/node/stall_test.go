package node_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/internal/vfs"
)

// A change of role waits for the write, and so does all later metadata.
func TestABrokerThatIsStuckOnItsDiskIsFencedUntilItIsNot(t *testing.T) {
	quick := map[string]string{"replica.lag.time.max.ms": "2000"}
	for id := int32(1); id <= 3; id++ { // one of them is the active controller
		inTrioWith(t, quick, func(c *trio) {
			other := id%3 + 1
			client := c.connect(kgo.DisableIdempotentWrite())
			write := func(topic string, limit time.Duration) (err error) {
				ctx, cancel := context.WithTimeout(c.t.Context(), limit)
				defer cancel()
				results := make(chan error, 3)
				for partition := range int32(3) {
					client.Produce(ctx, &kgo.Record{Topic: topic, Partition: partition}, func(_ *kgo.Record, err error) { results <- err })
				}
				for i := 0; i < 3 && err == nil; i++ {
					select {
					case err = <-results:
					case <-ctx.Done():
						err = ctx.Err()
					}
				}
				return err
			}
			hung := make(chan struct{})
			release := sync.OnceFunc(func() { close(hung) })
			defer release()
			c.disks[id].Inject(func(op vfs.Op, path string) error {
				if op == vfs.OpWrite && strings.Contains(path, "orders-0") {
					<-hung
				}
				return nil
			})
			_ = write("orders", time.Second) // which hangs
			time.Sleep(10 * time.Second)

			c.ask(other, &kmsg.CreateTopicsRequest{TimeoutMillis: 10_000, Topics: []kmsg.CreateTopicsRequestTopic{
				{Topic: "later", NumPartitions: 3, ReplicationFactor: 2},
			}})
			client = c.connect(kgo.DisableIdempotentWrite(), kgo.SeedBrokers(trioAddress(other).String()+":9092"))
			if err := write("later", 10*time.Second); err != nil || c.leads(other, id) {
				c.t.Fatalf("with node %d stuck, a new topic gave %v; it leads: %t", id, err, c.leads(other, id))
			}
			release()
			time.Sleep(5 * time.Second)
			described := c.ask(other, kmsg.NewPtrMetadataRequest()).(*kmsg.MetadataResponse)
			i := slices.IndexFunc(described.Topics, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == "orders" })
			for _, p := range described.Topics[i].Partitions {
				if !slices.Contains(p.ISR, id) {
					c.t.Errorf("node %d is not back in %+v", id, p)
				}
			}
		})
	}
}
