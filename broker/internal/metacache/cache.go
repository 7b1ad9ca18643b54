// Package metacache holds a broker's current image of the cluster's metadata, and the settings that are in
// effect under it. It corresponds to Kafka's KRaftMetadataCache.
//
// Only replica.Manager.Apply updates the cache. It calls [Cache.Prepare], gives the replicas their new
// roles, and then calls [Cache.Publish]. So the image never names this broker as a leader before the
// replica knows. None of those steps waits for a disk, so a slow disk does not keep the image behind the
// controller's.
package metacache

import (
	"context"
	"sync/atomic"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// A Cache may be read from any goroutine. Reading it is one atomic load.
type Cache struct{ current atomic.Pointer[snapshot] }

type snapshot struct {
	image    *metadata.Image
	config   *config.Config
	outdated chan struct{} // closed when the next snapshot is published
}

// New returns a Cache with an empty image, and the settings that the broker started with.
func New(cfg *config.Config) *Cache {
	c := new(Cache)
	c.current.Store(&snapshot{image: metadata.Empty(), config: cfg, outdated: make(chan struct{})})
	return c
}

// Image returns the current metadata.
func (c *Cache) Image() *metadata.Image { return c.current.Load().image }

// Config returns the broker's settings, the dynamic ones included.
func (c *Cache) Config() *config.Config { return c.current.Load().config }

// Next returns a channel that is closed when the image changes. Call it before Image, or a change
// in between is missed.
func (c *Cache) Next() <-chan struct{} { return c.current.Load().outdated }

// Await waits until the image satisfies done.
func (c *Cache) Await(ctx context.Context, done func(*metadata.Image) bool) error {
	for {
		current := c.current.Load()
		if done(current.image) {
			return nil
		}
		select {
		case <-current.outdated:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// AwaitIndex waits until the image includes the entry at index.
func (c *Cache) AwaitIndex(ctx context.Context, index uint64) error {
	return c.Await(ctx, func(image *metadata.Image) bool { return image.Index() >= index })
}

// An Update is an image that is about to become the current one.
type Update struct {
	Image  *metadata.Image
	Config *config.Config
	Delta  metadata.Delta // how Image differs from the current image
}

// Prepare works out what image changes.
func (c *Cache) Prepare(image *metadata.Image) Update {
	current := c.current.Load()
	update := Update{Image: image, Config: current.config, Delta: metadata.Diff(current.image, image)}
	if update.Delta.Settings {
		self := current.config.NodeID
		update.Config = current.config.WithDynamic(image.ClusterSettings(), image.BrokerSettings(self))
	}
	return update
}

// Publish makes an update current, and wakes those who wait for one.
func (c *Cache) Publish(update Update) {
	next := &snapshot{image: update.Image, config: update.Config, outdated: make(chan struct{})}
	close(c.current.Swap(next).outdated)
}
