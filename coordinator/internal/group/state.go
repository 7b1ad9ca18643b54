// Package group is the state machine of one partition of __consumer_offsets: the groups that
// hash to it, their members and their committed offsets.
//
// It is deterministic. Time, timers and the log come from a [shard.Env], random ids come with
// the request, and nothing depends on map order. Checks run in Kafka's order, because the first
// error decides what a client does next.
//
// What is durable changes only by applying a record (records.go), live and during loading alike.
// A classic group's members are durable only as a snapshot, written when a rebalance ends. A
// rebalance in progress lives in memory: after a failover the members find the last snapshot's
// generation and join again. A consumer group (KIP-848) is durable throughout, and can have
// classic members while it migrates.
package group

import (
	"container/list"
	"log/slog"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// Settings are the broker settings that the state machine follows.
type Settings struct {
	InitialRebalanceDelay  time.Duration
	MaxSize                int
	MaxGroups, MaxOffsets  int // of one shard
	Retention              time.Duration
	RetentionCheckInterval time.Duration
	Consumers              config.ConsumerGroups
}

// Topics is the cluster's current metadata.
type Topics interface {
	Lookup(name string) (id protocol.TopicID, partitions int32, ok bool)
	Name(id protocol.TopicID) (string, bool)
	// Version rises whenever the topics may have changed, or who may describe them.
	Version() uint64
	// Group returns the settings in effect for a consumer group.
	Group(id string) config.Group
}

// State is a [shard.Machine].
type State struct {
	env      *shard.Env
	logger   *slog.Logger
	settings Settings
	topics   Topics
	counters *Counters

	started bool // loading is over, so timers may be set
	groups  map[string]*group
	pending list.List // of *pendingMember, oldest first, over all groups

	positions  int // in the offsets of all groups
	warnedFull time.Time

	// transactions has, by producer id, the positions in which its open transaction staged offsets.
	transactions map[int64]map[offsetKey]struct{}

	// deletedAt names the topics whose offsets may still need tombstones, and when each was
	// deleted, in Unix milliseconds, or math.MinInt64 if that is not known.
	deletedAt  map[string]int64
	purgeRetry shard.Timer
}

// A group is everything kept under one group id. Offsets are apart from membership, since they
// outlive it and do not depend on the protocol that the members speak.
type group struct {
	id        string
	offsets   map[string]map[int32]position // by topic and partition; none is empty
	stored    *kmsg.GroupMetadataValue      // the classic group's snapshot, if it has one
	classic   *classic                      // empty while there is a consumer group
	consumers *consumerGroup                // see modern
	expiry    shard.Timer
	history   history
}

// New returns an empty state.
func New(env *shard.Env, logger *slog.Logger, settings Settings, topics Topics, counters *Counters) *State {
	return &State{
		env: env, logger: logger, settings: settings, topics: topics, counters: counters,
		groups: map[string]*group{}, deletedAt: map[string]int64{},
		transactions: map[int64]map[offsetKey]struct{}{},
	}
}

// Start brings the loaded groups to life.
func (s *State) Start() {
	s.started = true
	for _, id := range sortedKeys(s.groups) {
		g := s.groups[id]
		if g.consumers.isBlank() {
			g.consumers = nil
		}
		if g.stored == nil && len(g.offsets) == 0 && g.consumers == nil {
			delete(s.groups, id) // only its tombstones were left in the log
			continue
		}
		if c := g.modern(); c != nil {
			c.startTimers()
			c.downgradeIfReady()
		} else if g.stored != nil {
			g.classic.restore(g.stored)
		}
		s.watchExpiry(g)
		for topic := range g.offsets {
			// It may have been deleted while no coordinator was there to see it.
			s.deletedAt[topic] = math.MinInt64
		}
	}
	s.purgeDeletedTopics()
}

func (s *State) ensureGroup(id string) *group {
	g := s.groups[id]
	if g == nil {
		g = &group{id: id, offsets: map[string]map[int32]position{}}
		g.classic = newClassic(s, g)
		s.groups[id] = g
	}
	return g
}

func (g *group) hasMembers() bool {
	if c := g.modern(); c != nil {
		return len(c.members) > 0
	}
	return g.classic.phase != empty
}

func (g *group) consumes(topic string) bool {
	if c := g.modern(); c != nil {
		return c.consumes(topic)
	}
	return g.classic.consumes(topic)
}

func sortedKeys[K string | int32, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }
