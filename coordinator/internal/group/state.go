// Package group is what the groups of one partition of __consumer_offsets have in common, whatever
// their type: one space of ids, committed offsets and their expiry, limits, listing and deletion.
//
// How members join and get their work is up to a [Type], and each has a package: classic and
// consumer. This one knows none of them, and package machine puts them together. To add a type,
// implement [Type] and [Membership] and register it there.
//
// All of these packages are deterministic. Time, timers and the log come from a [shard.Env], random
// ids come with the request, and nothing depends on map order. Checks run in Kafka's order, because
// the first error decides what a client does next. What is durable changes only by applying a
// record, live and during loading alike.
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
	MaxGroups, MaxOffsets  int           // of one shard
	Retention              time.Duration // 0 keeps offsets until a limit needs their room
	RetentionCheckInterval time.Duration
}

// Topics is the cluster's current metadata.
type Topics interface {
	Lookup(name string) (id protocol.TopicID, partitions int32, ok bool)
	Name(id protocol.TopicID) (string, bool)
	offsets.DeletedTopics
	// Version rises whenever the topics may have changed, or who may describe them.
	Version() uint64
	// Group returns the settings in effect for a consumer group.
	Group(id string) config.Group
}

// Counters are shared by all the shards of a broker.
type Counters struct{ OffsetCommits, OffsetExpirations atomic.Int64 }

// State is a [shard.Machine]. Its exported fields are for the types, and never change.
type State struct {
	Env    *shard.Env
	Logger *slog.Logger
	Topics Topics

	settings Settings
	counters *Counters
	types    []Type

	started bool              // loading is over, so timers may be set
	groups  map[string]*Group // has every group that has offsets
	offsets *offsets.Store

	idle        idleQueues
	settleRetry shard.Timer
	fullWarning rate.Sometimes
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

// Register gives the state its types, once and before any record. If several are live under one id,
// the earliest has it.
func (s *State) Register(types ...Type) { s.types = types }

// Start brings the loaded groups to life.
func (s *State) Start() {
	s.started = true
	for g := range s.All() {
		for i, m := range g.memberships {
			if m != nil && !m.Stored() {
				g.memberships[i] = nil // only its tombstones were left in the log
			}
		}
		if s.isBlank(g) {
			delete(s.groups, g.ID)
			continue
		}
		if m := g.Membership(); m != nil {
			m.Start()
		}
		s.Changed(g)
	}
	s.offsets.SuspectAllTopics()
	s.settleOffsets()
}

// Find returns nil if there is no such group.
func (s *State) Find(id string) *Group { return s.groups[id] }

// All yields the groups by id.
func (s *State) All() iter.Seq[*Group] {
	return func(yield func(*Group) bool) {
		for _, id := range slices.Sorted(maps.Keys(s.groups)) {
			if !yield(s.groups[id]) {
				return
			}
		}
	}
}

// Ensure finds or makes a group. A request asks [State.RoomForGroup] first.
func (s *State) Ensure(id string) *Group {
	g := s.groups[id]
	if g == nil {
		g = &Group{ID: id, state: s, memberships: make([]Membership, len(s.types))}
		s.groups[id] = g
	}
	return g
}

// DropIfBlank forgets g if the log holds nothing of it.
func (s *State) DropIfBlank(g *Group) {
	if s.isBlank(g) {
		delete(s.groups, g.ID)
	}
}

func (s *State) isBlank(g *Group) bool {
	stored := func(m Membership) bool { return m != nil && m.Stored() }
	return !slices.ContainsFunc(g.memberships, stored) && !s.offsets.HasGroup(g.ID)
}

// Offsets returns the offsets of all groups, for reading.
func (s *State) Offsets() *offsets.Store { return s.offsets }
