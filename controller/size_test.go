package controller

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/internal/state"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
)

func TestClientsCannotGrowTheMetadataPastItsLimit(t *testing.T) {
	const limit = 4000
	inCluster(t, func(c *cluster) {
		for id := range int32(3) {
			c.configure(id+1, both, voters(1, 2, 3)).maxMetadataBytes = limit
		}
		c.start(1, 2, 3)
		c.awaitServing(1, 2, 3)
		c.create(1, "t", 3, 3)
		var err error
		created := 0
		for ; err == nil && created < limit; created++ {
			err = c.tryCreate(1, fmt.Sprint("topic-", created), 10, 3)
		}
		size := len(c.hosts[1].image().Snapshot())
		if !errors.Is(err, kerr.PolicyViolation) || size > limit || size < limit*9/10 {
			t.Fatalf("topic %d gave %v, with %d bytes of metadata", created, err, size)
		}

		// A full cluster still fails over, and the new controller knows that it is full.
		old := c.leader()
		c.kill(old)
		via := c.running()[0]
		if err := c.tryCreate(via, "one-more", 10, 3); !errors.Is(err, kerr.PolicyViolation) {
			t.Errorf("the new controller gave %v", err)
		}
		c.start(old)
		c.awaitFullISRs()

		deletion := &kmsg.DeleteTopicsRequest{Topics: []kmsg.DeleteTopicsRequestTopic{
			{Topic: new("topic-0")}, {Topic: new("topic-1")},
		}}
		c.admin(via, deletion)
		c.create(via, "one-more", 10, 3)
	})
}

// Level 2 takes more bytes for the same metadata, so a size that was measured before no longer holds.
func TestTheSizeIsMeasuredAgainWhenTheLevelRises(t *testing.T) {
	records := []metadata.Record{&metadata.CreateCluster{ClusterID: "cluster", Level: format.Level1}}
	for id := range int32(100) {
		records = append(records, &metadata.PutController{Controller: metadata.Controller{ID: id}})
	}
	before, err := metadata.Empty().Apply(1, records)
	if err != nil {
		t.Fatal(err)
	}
	after, err := before.Apply(2, []metadata.Record{&metadata.SetLevel{Level: format.Level2}})
	if err != nil {
		t.Fatal(err)
	}
	size := sizeLimit{limit: len(after.Snapshot())}
	grow := state.Decision{Records: []metadata.Record{&metadata.ReserveProducerIDs{Next: 1}}}
	if err := size.check(before, grow); err != nil {
		t.Errorf("at level 1: %v", err)
	}
	if err := size.check(after, grow); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("at level 2: %v", err)
	}
}
