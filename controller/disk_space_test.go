package controller

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestOnAFullMetadataDiskTopicsCanBeDeletedButNotCreated(t *testing.T) {
	inQuintet(t, func(c *cluster) {
		c.hosts[c.leader()].store.full.Store(true)
		if err := c.tryCreate(4, "more", 1, 3); !errors.Is(err, kerr.KafkaStorageError) {
			c.t.Errorf("a creation gave %v", err)
		}
		resp, _, err := c.hosts[4].Admin(c.t.Context(), &kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}})
		c.must(err)
		c.must(kerr.ErrorForCode(resp.(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode))
	})
}

func TestVotersThatCannotWriteWaitForRoom(t *testing.T) {
	inQuintet(t, func(c *cluster) {
		for _, id := range []int32{1, 2, 3} {
			c.hosts[id].store.exhausted.Store(true)
		}
		if err := c.tryCreate(4, "lost", 1, 3); !errors.Is(err, kerr.RequestTimedOut) {
			c.t.Errorf("a creation gave %v", err)
		}
		time.Sleep(time.Minute)
		c.kill(3) // a stop must not wait for room
		for _, id := range []int32{1, 2, 3} {
			c.hosts[id].store.exhausted.Store(false)
		}
		c.start(3)
		c.awaitServing(1, 2, 3, 4, 5)
		c.create(4, "later", 1, 3)
		c.must(errors.Join(c.hosts[1].Err(), c.hosts[2].Err()))
	})
}
