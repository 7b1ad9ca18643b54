// Package coordinator is the broker's group coordinator ([Coordinator]) and transaction coordinator
// ([Transactions]). As in Kafka, a group id or transactional id hashes to a partition of
// __consumer_offsets or __transaction_state, and the leader of that partition is its coordinator. The
// hash and the record schemas are Kafka's. docs/internals/groups.md and docs/internals/transactions.md describe the
// behaviour.
//
// # Where to start reading
//
// There is one method for each Kafka API. It validates the request, passes it to the shard of its id,
// and builds the response for the request's version. Authorization is left to the caller. A shard is
// the in-memory state of one partition, with the goroutine that owns it. The packages below this one
// are:
//
//   - internal/shard, which loads a partition, runs operations on its state one at a time, appends
//     their records and holds back each response until the records are replicated. Read it first.
//   - internal/group, the state of the groups and their offsets. Its subpackages classic and consumer
//     implement the two rebalance protocols, and internal/assign has the server-side assignors.
//   - internal/txn, the state of the transactional ids.
//
// An offset commit goes from [Coordinator.OffsetCommit] through shard.Do to group.State.Commit. The end
// of a transaction goes from [Transactions.EndTxn] to txn.State.EndAndBump (End for older clients), and
// then to [TransactionOptions.WriteMarkers].
//
// # What the caller must do
//
// Call Lead when this broker becomes the leader of a partition of the internal topic, and Resign when
// it no longer is. That is all that a failover takes: Lead rebuilds the state from the log. Call
// [Coordinator.TopicNamesReleased] after applying metadata that deletes, undeletes or purges topics.
// Write markers to __consumer_offsets only through [Coordinator.WriteOffsetsMarker]. Call Close last.
//
// Every API method blocks until its response is ready. If the context ends, the method stops waiting,
// but the request still takes effect. The coordinator keeps the strings of a request, so they must not
// point into a buffer that is reused.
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

// Topics gives the cluster's current topics. It must be at least as new as the metadata that led to a
// call of Lead or TopicNamesReleased, because the coordinator removes the offsets of any topic that it
// does not find here.
type Topics interface {
	Lookup(name string) (id protocol.TopicID, partitions int32, ok bool)
	Name(id protocol.TopicID) (string, bool)
	// Level is the cluster's format level, which limits what the coordinators may write.
	Level() format.Level
}

// Metadata is [Topics] plus the other cluster metadata that the group coordinator needs.
type Metadata interface {
	Topics
	offsets.DeletedTopics
	// Version rises whenever the topics, or the ACLs that say who may describe them, may have changed.
	Version() uint64
	// Names yields the topics in order.
	Names() iter.Seq[string]
	// Group returns the settings in effect for a consumer group.
	Group(id string) config.Group
}

// Options configure a [Coordinator]. All are required, except Random.
type Options struct {
	Config *config.Config
	Logger *slog.Logger
	Topics Metadata
	Random *random.Source // for member ids
}

// A Coordinator is the group coordinator, like Kafka's GroupCoordinatorService. It serves the groups of
// the partitions of __consumer_offsets that this broker leads. It is safe for concurrent use.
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

// TopicNamesReleased tells the coordinator that topics were deleted, undeleted or purged, so that it
// moves or removes their offsets. ids maps the name that each topic had until now to its id. A deleted
// topic goes by its [protocol.DeletedName]. The call does not wait.
func (c *Coordinator) TopicNamesReleased(ids map[string]protocol.TopicID) {
	for _, s := range c.groups.All() {
		queued := s.Post(func(state *machine.Groups) { state.TopicNamesReleased(ids) })
		if !queued {
			c.logger.Warn("a coordinator is behind; offsets of deleted topics will be dealt with " +
				"when it loads or checks for expiry")
		}
	}
}

// Close resigns every partition and waits for the coordinator's goroutines.
func (c *Coordinator) Close() { c.groups.Close() }

// PartitionFor returns the partition of an internal topic that holds a group id or transactional id. It
// gives the same result as Kafka, which uses Java's String.hashCode over UTF-16 code units.
func PartitionFor(key string, partitions int32) int32 {
	var hash int32
	for _, r := range key {
		if utf16.RuneLen(r) == 2 {
			high, low := utf16.EncodeRune(r)
			hash, r = 31*hash+high, low
		}
		hash = 31*hash + r
	}
	// Kafka's Utils.abs returns 0 for the one value that has no absolute value.
	if hash == math.MinInt32 {
		return 0
	}
	return max(hash, -hash) % partitions
}

// shardOf returns the shard of a group, or nil if this broker is not the group's coordinator.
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

// storable reports whether text fits a string with a 16-bit length, as used in the records and in older
// responses. Flexible request versions can carry longer strings.
func storable(text string) bool { return len(text) <= math.MaxInt16 }
