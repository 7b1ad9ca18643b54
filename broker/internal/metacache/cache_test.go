package metacache

import (
	"testing"
	"testing/synctest"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/testkit"
	"github.com/ottla-dev/ottla/protocol"
)

func TestAnUpdateShowsOnlyOnceItIsPublished(t *testing.T) {
	testkit.Bubble(t, func(t *testing.T) {
		cfg, _, err := config.New(nil)
		if err != nil {
			t.Fatal(err)
		}
		cache := New(cfg)
		image, err := cache.Image().Apply(1, []metadata.Record{
			&metadata.CreateCluster{ClusterID: "cluster", Level: format.MinLevel},
			&metadata.CreateTopic{Name: "orders", ID: protocol.TopicID{1}},
		})
		if err != nil {
			t.Fatal(err)
		}
		awaited := make(chan error, 1)
		go func() { awaited <- cache.AwaitIndex(t.Context(), 1) }()

		update := cache.Prepare(image)
		synctest.Wait()
		if _, _, found := cache.Lookup("orders"); found || len(awaited) > 0 || len(update.Delta.Changed) != 1 {
			t.Fatalf("before Publish: found %v, %d waits ended, delta %+v", found, len(awaited), update.Delta)
		}
		cache.Publish(update)
		if _, _, found := cache.Lookup("orders"); !found || <-awaited != nil {
			t.Error("the topic does not show after Publish")
		}
	})
}
