package classic

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ottla-dev/ottla/coordinator/internal/group"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// A MixedGroup is a group of another type that can have classic members, and that can be converted to a
// classic group. Package consumer implements it. This file is the classic side of the conversion, in
// both directions (KIP-848's online migration).
type MixedGroup interface {
	Server
	Live() bool
	HasMembers() bool
	// Erase deletes the group. It may write several batches. The first one ends the group and also
	// holds successor, the records of the group that replaces it, so the change is atomic.
	Erase(successor ...shard.Record) error
}

// A Handover is the state of a classic group that is passed to the group that replaces it.
type Handover struct {
	ProtocolType string // empty if it never had a member
	Protocol     string
	Generation   int32
	Since        int64    // when it entered its state, in Unix milliseconds
	Members      []Member // oldest first
	// Tombstones delete the classic group from the log. They must be written in the batch that creates
	// the new group.
	Tombstones []shard.Record
}

// Handover returns the state of g's classic group, and changes nothing. The caller must store the new
// group, and then call [Type.Forget].
func (s *Type) Handover(g *group.Group) (h Handover) {
	c := s.Of(g)
	if c == nil {
		return h
	}
	h = Handover{
		ProtocolType: c.protocolType, Protocol: c.protocol, Generation: c.generation,
		Since: c.since,
	}
	for _, m := range c.members {
		h.Members = append(h.Members, m.Member)
	}
	if c.stored != nil {
		h.Tombstones = []shard.Record{groupRecord(g.ID, nil)}
	}
	return h
}

// Forget drops g's classic group from memory. It stops the timers, and answers parked requests with
// REBALANCE_IN_PROGRESS so that those members join again.
func (s *Type) Forget(g *group.Group) {
	c := s.Of(g)
	if c == nil {
		return
	}
	for _, m := range c.members {
		c.answerJoin(m, JoinRefusal(m.ID, kerr.RebalanceInProgress))
		c.answerSync(m, SyncRefusal(kerr.RebalanceInProgress))
		s.Env.Cancel(&m.sessionTimer)
	}
	for _, id := range slices.Sorted(maps.Keys(c.pending)) {
		c.removePending(c.pending[id])
	}
	s.Env.Cancel(&c.phaseTimer)
	// An assignment may be waiting for replication. This keeps it from being handed out afterwards.
	c.phase = empty
	g.Set(s, nil)
}

// Downgrade replaces mixed with a classic group of the remaining members, and starts a rebalance. The
// members must be consumers, and must have a protocol in common. If the new group cannot be written,
// mixed stays as it is.
func (s *Type) Downgrade(g *group.Group, mixed MixedGroup, generation int32, remaining []Member) {
	members := make([]*member, len(remaining))
	for i, m := range remaining {
		members[i] = &member{Member: m}
	}
	draft := Group{
		protocolType: ConsumerProtocolType, protocol: selectProtocol(members),
		generation: generation, since: s.Env.Now().UnixMilli(),
	}
	snapshot := draft.snapshot(members, "")
	// A snapshot without a leader makes restore start a rebalance, here or on the next coordinator.
	snapshot.Leader = nil
	if err := mixed.Erase(groupRecord(g.ID, snapshot)); err != nil && mixed.Live() {
		return
	}
	s.Logger.Info("group changed to the classic protocol", "group", g.ID, "members", len(members))
	c := s.Of(g)
	c.Start()
	for _, m := range remaining {
		c.setJoinParams(c.byID[m.ID], m.JoinParams) // the snapshot has only the selected protocol
	}
}
