package shard

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ottla-dev/ottla/internal/format"
)

// Options configure every shard of a [Set].
type Options[M Machine] struct {
	Logger *slog.Logger
	// NewMachine returns an empty machine. The machine must not use the Env before its Start is called.
	NewMachine func(*Env, *slog.Logger) M
	// Level returns the cluster's current format level.
	Level func() format.Level
	// CommitTimeout bounds each wait for the high watermark.
	CommitTimeout time.Duration
	// ReadBytes is how much of the log to read at a time while loading.
	ReadBytes int
}

// A Set holds the shards for those partitions of one topic that this broker leads. It is safe for
// concurrent use. Only Close blocks.
type Set[M Machine] struct {
	options Options[M]
	running sync.WaitGroup
	loading chan struct{}

	mu     sync.RWMutex
	shards map[int32]*Shard[M] // nil once closed
}

// NewSet returns a set that leads nothing yet.
func NewSet[M Machine](options Options[M]) *Set[M] {
	return &Set[M]{
		options: options, loading: make(chan struct{}, maxLoads), shards: map[int32]*Shard[M]{},
	}
}

// Lead starts a shard for the partition, and stops the shard of an earlier leader epoch. It does
// nothing if the partition already has a shard of this epoch or a later one, so a change of the ISR
// alone causes no reload.
func (set *Set[M]) Lead(partition, leaderEpoch int32, log Log) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.shards == nil {
		return
	}
	if old := set.shards[partition]; old != nil {
		if old.leaderEpoch >= leaderEpoch {
			return
		}
		old.resign()
	}
	s := &Shard[M]{
		log:         log,
		partition:   partition,
		leaderEpoch: leaderEpoch,
		logger:      set.options.Logger.With("partition", partition),
		options:     set.options,
		loading:     set.loading,
		calls:       make(chan *call[M]),
		posts:       make(chan func(M), maxPosts),
	}
	s.leadership, s.resign = context.WithCancel(context.Background())
	set.shards[partition] = s
	set.running.Go(s.run)
}

// Resign stops the partition's shard. From then on none of its calls succeeds.
func (set *Set[M]) Resign(partition int32) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if s := set.shards[partition]; s != nil {
		s.resign()
		delete(set.shards, partition)
	}
}

// Get returns the partition's shard, or nil if this broker does not lead it.
func (set *Set[M]) Get(partition int32) *Shard[M] {
	set.mu.RLock()
	defer set.mu.RUnlock()
	return set.shards[partition]
}

// All returns the shards in partition order.
func (set *Set[M]) All() []*Shard[M] {
	set.mu.RLock()
	defer set.mu.RUnlock()
	all := make([]*Shard[M], 0, len(set.shards))
	for _, partition := range slices.Sorted(maps.Keys(set.shards)) {
		all = append(all, set.shards[partition])
	}
	return all
}

// Close stops every shard and waits for their goroutines.
func (set *Set[M]) Close() {
	set.mu.Lock()
	for _, s := range set.shards {
		s.resign()
	}
	set.shards = nil
	set.mu.Unlock()
	set.running.Wait()
}
