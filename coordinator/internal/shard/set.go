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
	// NewMachine returns an empty machine. Its Env may be used from Start onwards.
	NewMachine func(*Env, *slog.Logger) M
	// Level returns the cluster's current format level.
	Level func() format.Level
	// CommitTimeout bounds each wait for the high watermark.
	CommitTimeout time.Duration
	// ReadBytes is how much of the log to read at a time while loading.
	ReadBytes int
}

// A Set holds the shards of one topic that this broker leads. Only Close waits.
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

// Lead starts a leadership and ends the one before it. It does nothing if the partition is already
// led in this epoch or a later one, so a mere change of ISR causes no reload.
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

// Resign ends the partition's leadership. From then on none of its calls succeeds.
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

// Close ends every leadership and waits for the shards' goroutines.
func (set *Set[M]) Close() {
	set.mu.Lock()
	for _, s := range set.shards {
		s.resign()
	}
	set.shards = nil
	set.mu.Unlock()
	set.running.Wait()
}
