// Package coordinator serves Kafka's group and transaction APIs from the partitions of
// __consumer_offsets and __transaction_state that this broker leads.
//
// It checks each request, routes it to the shard of its group or transactional id and shapes the
// answer for the request's version. The decisions are made in internal/txn and in the packages under
// internal/group, and internal/shard makes them durable. docs/groups.md and docs/transactions.md
// describe the behaviour.
//
// Every API method blocks until its answer is due. A request takes effect even if its context has
// ended, which only stops the wait. The coordinator keeps the request's strings.
//
// This package is exported for the broker's use and may change in any release.
package coordinator

import (
	"iter"
	"log/slog"
	"math"
	"unicode/utf16"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/coordinator/internal/group"
	"github.com/ottla-dev/ottla/coordinator/internal/group/classic"
	"github.com/ottla-dev/ottla/coordinator/internal/group/machine"
	"github.com/ottla-dev/ottla/coordinator/internal/group/offsets"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/internal/format"
	"github.com/ottla-dev/ottla/internal/random"
	"github.com/ottla-dev/ottla/protocol"
)

// A Log is one partition of an internal topic for one leader epoch.
type Log = shard.Log

// Topics is the cluster's current metadata. It must not be older than the metadata that led to a
// call of Lead or TopicsLeft, since the offsets of topics that it lacks are removed.
type Topics interface {
	Lookup(name string) (id protocol.TopicID, partitions int32, ok bool)
	Name(id protocol.TopicID) (string, bool)
	// Level is the cluster's format level, which limits what the coordinators may write.
	Level() format.Level
}

// Metadata is Topics and what else consumer groups follow.
type Metadata interface {
	Topics
	offsets.DeletedTopics
	// Version rises whenever the topics may have changed, or who may describe them.
	Version() uint64
	// Names yields the topics in order.
	Names() iter.Seq[string]
	// Group returns the settings in effect for a consumer group.
	Group(id string) config.Group
}

// Options are all required, except Random.
type Options struct {
	Config *config.Config
	Logger *slog.Logger
	Topics Metadata
	Random *random.Source // for member ids
}

// A Coordinator is safe for concurrent use.
type Coordinator struct {
	config *config.Config
	logger *slog.Logger
	topics Metadata
	random *random.Source
	groups *shard.Set[*machine.Groups]

	counters *machine.Counters
	matches  matchCache
}

type groupShard = shard.Shard[*machine.Groups]

// New returns a coordinator that leads nothing yet.
func New(options Options) *Coordinator {
	cfg := options.Config
	settings := machine.Settings{
		Settings: group.Settings{
			MaxGroups:              cfg.MaxGroupsPerPartition,
			MaxOffsets:             cfg.MaxOffsetsPerPartition,
			Retention:              cfg.OffsetsRetention,
			RetentionCheckInterval: cfg.OffsetsRetentionCheckInterval,
		},
		Classic: classic.Settings{
			InitialRebalanceDelay: cfg.GroupInitialRebalanceDelay, MaxSize: cfg.GroupMaxSize,
		},
		Consumer: cfg.Consumers,
	}
	counters := new(machine.Counters)
	return &Coordinator{
		config: cfg, logger: options.Logger, topics: options.Topics, counters: counters,
		random: options.Random,
		groups: shard.NewSet(shard.Options[*machine.Groups]{
			Logger:        options.Logger,
			Level:         options.Topics.Level,
			CommitTimeout: cfg.OffsetsCommitTimeout,
			ReadBytes:     cfg.OffsetsLoadBufferSize,
			NewMachine: func(env *shard.Env, logger *slog.Logger) *machine.Groups {
				return machine.New(env, logger, settings, options.Topics, counters)
			},
		}),
	}
}

// Lead starts loading a partition, and then serves its groups. It does not wait.
func (c *Coordinator) Lead(partition, leaderEpoch int32, log Log) {
	c.groups.Lead(partition, leaderEpoch, log)
}

// Resign stops serving a partition and fails its waiting requests. It does not wait.
func (c *Coordinator) Resign(partition int32) { c.groups.Resign(partition) }

// TopicsLeft moves or removes the offsets of topics that were deleted, undeleted or purged. They are
// given by the names that they had, and their ids. It does not wait.
func (c *Coordinator) TopicsLeft(ids map[string]protocol.TopicID) {
	for _, s := range c.groups.All() {
		if !s.Post(func(state *machine.Groups) { state.TopicsLeft(ids) }) {
			c.logger.Warn("a coordinator is behind; offsets of deleted topics will be dealt with " +
				"when it loads or checks for expiry")
		}
	}
}

// Close resigns every partition and waits for the coordinator's goroutines.
func (c *Coordinator) Close() { c.groups.Close() }

// PartitionFor returns the partition of an internal topic that holds a group or transactional id.
// It is Kafka's choice, which rests on Java's hash of a string.
func PartitionFor(key string, partitions int32) int32 {
	var hash int32
	for _, r := range key {
		if utf16.RuneLen(r) == 2 {
			high, low := utf16.EncodeRune(r)
			hash, r = 31*hash+high, low
		}
		hash = 31*hash + r
	}
	if hash == math.MinInt32 {
		return 0
	}
	return max(hash, -hash) % partitions
}

// shardOf returns nil if this broker is not the group's coordinator.
func (c *Coordinator) shardOf(id string) *groupShard {
	return shardFor(c.groups, c.topics, config.OffsetsTopic, id)
}

func shardFor[M shard.Machine](set *shard.Set[M], topics Topics, topic, id string) *shard.Shard[M] {
	_, partitions, ok := topics.Lookup(topic)
	if !ok || partitions <= 0 {
		return nil
	}
	return set.Get(PartitionFor(id, partitions))
}

// storable reports whether text fits the records' and the older responses' 16-bit lengths.
// Flexible request versions can carry more.
func storable(text string) bool { return len(text) <= math.MaxInt16 }
