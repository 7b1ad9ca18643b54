// Package group holds what all the groups of one partition of __consumer_offsets share, whatever their
// type: the group ids, committed offsets and their expiry, limits, listing and deletion. Together with
// its subpackages it does the work of Kafka's GroupMetadataManager and OffsetMetadataManager.
//
// How members join and get their partitions depends on the group's [Type]. Each type has a package:
// classic for JoinGroup and SyncGroup, and consumer for KIP-848. This package imports neither, and
// package machine puts the three together. To add a type, implement [Type] and [Membership], and
// register it in machine.New.
//
// Start with [State] and [Group]. An offset commit is in offsets.go. After a failover, the shard calls
// [State.Replay] for every batch (records.go) and then [State.Start].
//
// # Rules for this package and its subpackages
//
//   - They are deterministic. The clock, timers and the log come from a [shard.Env], random ids come
//     with the request, and nothing depends on map order.
//   - Checks run in Kafka's order, because the first error decides what a client does next.
//   - Durable state changes only by applying a record, in the same way while serving and while loading.
//     Write the record first, and apply it only if the write succeeds.
package group

import (
	"iter"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/coordinator/internal/group/offsets"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
	"github.com/ottla-dev/ottla/protocol"
)

// Settings are the broker settings that all groups follow.
type Settings struct {
	MaxGroups, MaxOffsets  int           // the limits of one shard
	Retention              time.Duration // 0 keeps offsets until a full shard evicts them
	RetentionCheckInterval time.Duration
}

// Topics is the cluster's current metadata.
type Topics interface {
	Lookup(name string) (id protocol.TopicID, partitions int32, ok bool)
	Name(id protocol.TopicID) (string, bool)
	offsets.DeletedTopics
	// Version rises whenever the topics, or the ACLs that say who may describe them, may have changed.
	Version() uint64
	// Group returns the settings in effect for a consumer group.
	Group(id string) config.Group
}

// Counters are shared by all the shards of a broker.
type Counters struct{ OffsetCommits, OffsetExpirations atomic.Int64 }

// State holds the groups and offsets of one shard. It is a [shard.Machine], so only the shard's
// goroutine may call it. Call [New], then Register, then Replay for each batch of the log, and then
// Start.
//
// The exported fields are for the group types to use, and never change.
type State struct {
	Env    *shard.Env
	Logger *slog.Logger
	Topics Topics

	settings Settings
	counters *Counters
	types    []Type

	started bool              // loading is over, so timers may be set
	groups  map[string]*Group // by id; includes the groups that have only offsets
	offsets *offsets.Store

	idle          idleQueues
	relocateRetry shard.Timer
	fullWarning   rate.Sometimes
}

// New returns an empty state with no types.
func New(
	env *shard.Env, logger *slog.Logger, settings Settings, topics Topics, counters *Counters,
) *State {
	return &State{
		Env: env, Logger: logger, Topics: topics, settings: settings, counters: counters,
		groups: map[string]*Group{}, offsets: offsets.NewStore(topics),
		fullWarning: rate.Sometimes{Interval: time.Minute},
	}
}

// Register gives the state its group types. Call it once, before any record is replayed. If memberships
// of several types are live under one group id, the type that is listed first owns the id.
func (s *State) Register(types ...Type) { s.types = types }

// Start ends loading. It drops the groups of which only tombstones were left, starts the timers of the
// others, and moves or removes the offsets of topics that were deleted or undeleted meanwhile.
func (s *State) Start() {
	s.started = true
	for g := range s.All() {
		for i, m := range g.memberships {
			if m != nil && !m.Stored() {
				g.memberships[i] = nil // only its tombstones were left in the log
			}
		}
		if s.hasNoRecords(g) {
			delete(s.groups, g.ID)
			continue
		}
		if m := g.Membership(); m != nil {
			m.Start()
		}
		s.ScheduleExpiryCheck(g)
	}
	s.offsets.RecheckAllNames()
	s.relocateOffsets()
}

// Find returns the group with an id, or nil.
func (s *State) Find(id string) *Group { return s.groups[id] }

// All yields the groups, sorted by id.
func (s *State) All() iter.Seq[*Group] {
	return func(yield func(*Group) bool) {
		for _, id := range slices.Sorted(maps.Keys(s.groups)) {
			if !yield(s.groups[id]) {
				return
			}
		}
	}
}

// Ensure returns the group with an id, and creates it if necessary. It applies no limit, so code that
// serves a request must call [State.MakeRoomForGroup] first.
func (s *State) Ensure(id string) *Group {
	g := s.groups[id]
	if g == nil {
		g = &Group{ID: id, state: s, memberships: make([]Membership, len(s.types))}
		s.groups[id] = g
	}
	return g
}

// DropIfNoRecords removes g from memory if the log holds neither a membership nor an offset of it.
func (s *State) DropIfNoRecords(g *Group) {
	if s.hasNoRecords(g) {
		delete(s.groups, g.ID)
	}
}

func (s *State) hasNoRecords(g *Group) bool {
	stored := func(m Membership) bool { return m != nil && m.Stored() }
	return !slices.ContainsFunc(g.memberships, stored) && !s.offsets.HasGroup(g.ID)
}

// Offsets returns the offsets of all groups, for reading.
func (s *State) Offsets() *offsets.Store { return s.offsets }
