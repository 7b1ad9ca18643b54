package node

import (
	"testing"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/protocol"
)

func TestABrokerWaitsOnlyForReplicasThatCanCatchUp(t *testing.T) {
	imageWith := func(states ...metadata.Partition) *metadata.Image {
		records := []metadata.Record{&metadata.CreateCluster{ClusterID: "cluster", Level: format.MinLevel}}
		for _, state := range states {
			id := protocol.TopicID{1}
			records = append(records, &metadata.CreateTopic{Name: "orders", ID: id}, &metadata.PutPartition{TopicID: id, Partition: state})
		}
		image, err := metadata.Empty().Apply(1, records)
		if err != nil {
			t.Fatal(err)
		}
		return image
	}
	both, other, self := []int32{1, 2}, []int32{1}, []int32{2}
	var (
		deleted    = imageWith()
		behind     = imageWith(metadata.Partition{Leader: 1, Replicas: both, ISR: other, MinISR: 1})
		inSync     = imageWith(metadata.Partition{Leader: 1, Replicas: both, ISR: both, MinISR: 1})
		elsewhere  = imageWith(metadata.Partition{Leader: 1, Replicas: other, ISR: other, MinISR: 1})
		added      = imageWith(metadata.Partition{Leader: 1, Replicas: both, ISR: other, Adding: self, MinISR: 1})
		offline    = imageWith(metadata.Partition{Leader: 1, Replicas: both, ISR: other, Offline: self, MinISR: 1})
		leaderless = imageWith(metadata.Partition{Leader: metadata.NoLeader, Replicas: both, ELR: other, MinISR: 1})
	)
	for name, c := range map[string]struct {
		images  []*metadata.Image
		awaited int
	}{
		"behind":                {[]*metadata.Image{behind, behind}, 1},
		"caught up":             {[]*metadata.Image{behind, inSync}, 0},
		"behind again":          {[]*metadata.Image{behind, inSync, behind}, 0},
		"deleted":               {[]*metadata.Image{behind, deleted}, 0},
		"moved away":            {[]*metadata.Image{behind, elsewhere}, 0},
		"being added":           {[]*metadata.Image{added}, 0},
		"offline":               {[]*metadata.Image{behind, offline}, 0},
		"without a leader":      {[]*metadata.Image{leaderless}, 0},
		"with a leader at last": {[]*metadata.Image{leaderless, behind}, 1},
	} {
		following, awaited := newCatchUp(2, c.images[0]), 0
		for _, image := range c.images {
			awaited = following.advance(image)
		}
		if awaited != c.awaited {
			t.Errorf("%s: it waits for %d, want %d", name, awaited, c.awaited)
		}
	}
}
